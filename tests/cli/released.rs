//! Programs that follow the released manual keep working. `tests/released/` has a script for each of its pages.

use crate::support::*;
use std::path::Path;

#[test]
fn the_released_manuals_commands_run() {
    let programs = Path::new(env!("CARGO_BIN_EXE_evl")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let scripts = files_under(repository("tests/released"));
    assert!(!scripts.is_empty());
    for script in scripts {
        println!("{}", script.display());
        let user = User::new().with("PATH", &path);
        for examples in ["fixtures", "policies", "ledger"] {
            copy_tree(repository(examples), user.path(examples));
        }
        user.tool("bash", &["-ex", script.to_str().unwrap()]);
    }
}
