//! From the settings of an Inspect task to the port of one of its scorers.

use crate::evidence::{Setting, SettingMap, Settings, json};
use crate::grade::ported::Ported;
use crate::grade::ported::inspect::{LAST_BEFORE_GAP, Location, NEWEST, Release, Rule, Scorer};
use crate::grade::python::Pattern;
use serde::de::DeserializeOwned;
use serde_json::json;
use std::collections::BTreeMap;

/// Any other solver may give the scorer a text that is not the model's last message, as agents do on `submit`.
const PLAIN_SOLVERS: [&str; 2] = ["generate", "self_critique"];

/// `metric` is a scorer's name, numbered if it repeats, and perhaps followed by `@` and a reducer.
pub fn scorer(settings: &Settings, metric: &str) -> Option<Ported> {
    let own_name = metric.split('@').next()?;
    let name = own_name.trim_end_matches(|c: char| c.is_ascii_digit());
    let scorers = names(&settings.evaluator, "scorers")?;
    let repeat = own_name[name.len()..].parse().unwrap_or(0);
    scorers.iter().filter(|scorer| *scorer == name).nth(repeat)?;
    // A package's scorer loses the package's name in the scores.
    if scorers.iter().any(|scorer| scorer.rsplit_once('/').is_some_and(|(_, last)| last == name)) {
        return None;
    }
    if !names(&settings.template, "solvers")?.iter().all(|solver| PLAIN_SOLVERS.contains(&solver.as_str())) {
        return None;
    }
    let mut options = Options::of(&settings.evaluator, own_name);
    let rule = rule(name, &mut options, settings)?;
    // An option that the built-in scorer lacks shows a newer version, or someone's own scorer under its name.
    if !options.0.is_empty() {
        return None;
    }
    let version = settings.circumstances.get("harness_version").and_then(Setting::as_str);
    let releases = releases(version, rule.changes())?;
    Some(Ported::Inspect(Scorer { rule, releases }))
}

fn rule(name: &str, options: &mut Options, settings: &Settings) -> Option<Rule> {
    Some(match name {
        "includes" => Rule::Includes { ignore_case: options.take_or("ignore_case", true)? },
        "match" => Rule::Match {
            location: options.take_or("location", Location::End)?,
            ignore_case: options.take_or("ignore_case", true)?,
            numeric: options.take_or("numeric", false)?,
        },
        "pattern" => {
            let source: String = options.take("pattern")?;
            let ignore_case = options.take_or("ignore_case", true)?;
            let pattern = Pattern::new(if ignore_case { format!("(?i){source}") } else { source });
            Rule::Pattern { pattern, ignore_case, match_all: options.take_or("match_all", false)? }
        }
        "answer" => Rule::Answer(options.take("pattern").or_else(|| options.take("type"))?),
        "choice" => choice(settings)?,
        "exact" => Rule::Exact,
        _ => return None,
    })
}

/// The scorer only reads what the solver `multiple_choice` marked, so that one must have had the last word.
fn choice(settings: &Settings) -> Option<Rule> {
    let wording = names(&settings.messages, "solvers")?;
    let asks_once = wording.iter().filter(|solver| *solver == "multiple_choice").count() == 1;
    if !asks_once || names(&settings.template, "solvers")?.iter().any(|solver| solver != "generate") {
        return None;
    }
    let mut options = Options::of(&settings.messages, "multiple_choice");
    for name in ["template", "cot", "max_tokens"] {
        options.0.remove(name);
    }
    let multiple_correct = options.take_or("multiple_correct", false)?;
    // The order of shuffled choices is not logged.
    let is_shuffled = options.take_or("shuffle", false)? || options.take_or("kwargs", json!({}))? != json!({});
    if is_shuffled || !options.0.is_empty() {
        return None;
    }
    Some(Rule::Choice { multiple_correct })
}

/// A list of names, which is empty if it is not set. None if it cannot be read.
fn names(fields: &SettingMap, field: &str) -> Option<Vec<String>> {
    match fields.get(field) {
        Some(names) => json::typed(names.known()?).ok(),
        None => Some(Vec::new()),
    }
}

/// Those of `changes` under which `version` may have scored. None if it is older than they all are.
fn releases(version: Option<&str>, changes: &[Release]) -> Option<Vec<Release>> {
    let Some(version) = version else { return Some(changes.into()) };
    let numbers: Vec<Release> = version.split('.').map_while(|part| part.parse().ok()).collect();
    let mut last = match numbers[..] {
        [0, 3, release, ..] => release,
        _ if numbers > vec![0, 3] => NEWEST,
        _ => return None,
    };
    // A development build lies between two releases.
    let mut first = if version.contains("dev") { last.saturating_sub(1) } else { last };
    if first < NEWEST && last > LAST_BEFORE_GAP {
        first = LAST_BEFORE_GAP;
        last = NEWEST;
    }
    let in_force = changes.iter().rposition(|&change| change <= first)?;
    Some(changes[in_force..].iter().copied().filter(|&change| change <= last).collect())
}

/// The options of one scorer or solver that have not been taken yet.
struct Options<'a>(BTreeMap<&'a str, &'a Setting>);

impl<'a> Options<'a> {
    fn of(fields: &'a SettingMap, owner: &str) -> Self {
        let mut options = BTreeMap::new();
        for (field, value) in fields {
            if let Some(name) = field.strip_prefix(owner).and_then(|rest| rest.strip_prefix('.')) {
                options.insert(name, value);
            }
        }
        Self(options)
    }

    /// None if it is absent, concealed or of another type.
    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        json::typed(self.0.remove(name)?.known()?).ok()
    }

    fn take_or<T: DeserializeOwned>(&mut self, name: &str, default: T) -> Option<T> {
        if self.0.contains_key(name) { self.take(name) } else { Some(default) }
    }
}
