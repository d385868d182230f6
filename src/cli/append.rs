use super::Exit;
use super::context::{Context, PolicyArguments};
use crate::error::{At, Error, Result};
use crate::workspace::{Acknowledged, AppendOptions};
use std::io::{Read, Write};
use std::path::PathBuf;

/// Add events from any harness, as they come
///
/// One JSON object a line; docs/events.md describes them.
#[derive(clap::Args)]
pub struct Arguments {
    /// [default: standard input]
    file: Option<PathBuf>,
    /// Print a line for each event once it is durable
    #[arg(long)]
    ack: bool,
    /// The run of events that name none
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    policy: PolicyArguments,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let mut place = "standard input".to_owned();
        let mut input: Box<dyn Read + Send> = Box::new(std::io::stdin());
        let mut size = None;
        if let Some(path) = self.file.filter(|path| path.as_os_str() != "-") {
            place = path.display().to_string();
            let file = std::fs::File::open(path).at(&place)?;
            size = file.metadata().ok().filter(|found| found.is_file()).map(|found| found.len());
            input = Box::new(file);
        }
        let options = AppendOptions { name: self.name, policy: self.policy.choice()? };
        if self.ack {
            context.workspace.append(input, &options, Some(&mut print_acknowledged)).at(&place)?;
            return Ok(None);
        }
        let append = || context.workspace.append(input, &options, None);
        let imported = crate::progress::while_reading("appending", size, append).at(&place)?;
        context.print(&imported, |screen, imported| super::import::draw(screen, &imported.runs))
    }
}

fn print_acknowledged(events: &[Acknowledged]) -> Result<()> {
    let mut lines = Vec::new();
    for event in events {
        lines.extend(crate::evidence::json::to_vec(event));
        lines.push(b'\n');
    }
    std::io::stdout().lock().write_all(&lines).map_err(Error::environment).at("standard output")
}
