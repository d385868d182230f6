//! From the settings of an lm-eval task to the port of one of its metrics.

use crate::evidence::{Setting, Settings, json};
use crate::grade::ported::Ported;
use crate::grade::ported::lm_eval::{ExactMatch, Filter, LikeliestChoice, LikelihoodPer, Trim};
use crate::grade::python::Pattern;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

/// An entry of `metric_list`. The harness hands every other key to the metric, so an unknown one is refused.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Options {
    #[serde(rename = "metric")]
    _metric: IgnoredAny,
    #[serde(rename = "aggregation")]
    _aggregation: IgnoredAny,
    #[serde(rename = "higher_is_better")]
    _higher_is_better: IgnoredAny,
    /// Hugging Face's `exact_match` is the same code.
    #[serde(rename = "hf_evaluate")]
    _hf_evaluate: IgnoredAny,
    regexes_to_ignore: Option<Vec<Pattern>>,
    ignore_case: bool,
    ignore_punctuation: bool,
    ignore_numbers: bool,
}

/// `metric` is spelled `name,filter`.
pub fn scorer(settings: &Settings, metric: &str) -> Option<Ported> {
    let (name, filter) = metric.split_once(',')?;
    if settings.evaluator.contains_key("process_results") {
        return None;
    }
    let metrics = settings.evaluator.get("metric_list")?.known()?.as_array()?;
    let entry = metrics.iter().rfind(|entry| entry["metric"] == name)?;
    let filters = filters(settings, filter)?;
    let output_type = settings.decoding.get("output_type").map_or(Some("generate_until"), Setting::as_str)?;
    let per = match (output_type, name) {
        ("generate_until", "exact_match") => return exact_match(settings, json::typed(entry).ok()?, filters),
        ("multiple_choice", "acc") => LikelihoodPer::Choice,
        ("multiple_choice", "acc_norm") => LikelihoodPer::Character,
        ("multiple_choice", "acc_bytes") => LikelihoodPer::Byte,
        _ => return None,
    };
    // That metric asks for every choice twice.
    let has_mutual_info = metrics.iter().any(|entry| entry["metric"] == "acc_mutual_info");
    if !filters.is_empty() || has_mutual_info || may_vary_context(settings) {
        return None;
    }
    let doc_to_target = settings.task.get("doc_to_target").and_then(Setting::as_str).filter(|text| !is_code(text));
    let doc_to_target = doc_to_target.map(Into::into);
    Some(Ported::LmEvalChoice(LikeliestChoice { per, delimiters: delimiters(settings)?, doc_to_target }))
}

/// The steps of a chain before its closing `take_first`. A step after that one would work on single characters.
fn filters(settings: &Settings, name: &str) -> Option<Vec<Filter>> {
    let Some(chains) = settings.evaluator.get("filter_list") else { return (name == "none").then(Vec::new) };
    let chain = chains.known()?.as_array()?.iter().rfind(|chain| chain["name"] == name)?;
    let (last, steps) = chain["filter"].as_array()?.split_last()?;
    if *last != json!({"function": "take_first"}) {
        return None;
    }
    steps.iter().map(|step| json::typed(step).ok()).collect()
}

fn exact_match(settings: &Settings, options: Options, filters: Vec<Filter>) -> Option<Ported> {
    // A template or a function gives each case choices of its own, which the log does not hold.
    let choices = match settings.messages.get("doc_to_choice") {
        Some(choices) => json::typed(choices.known()?).ok()?,
        None => Vec::new(),
    };
    Some(Ported::LmEvalExactMatch(ExactMatch {
        filters,
        trims: trims(settings.circumstances.get("harness_version").and_then(Setting::as_str)),
        repeats: settings.circumstances.get("trials").and_then(Setting::as_u64).map_or(1, |repeats| repeats as usize),
        choices,
        regexes_to_ignore: options.regexes_to_ignore.unwrap_or_default(),
        ignore_case: options.ignore_case,
        ignore_punctuation: options.ignore_punctuation,
        ignore_numbers: options.ignore_numbers,
    }))
}

/// A checkout goes by the number of the release before it, so the release before a change may behave either way.
fn trims(version: Option<&str>) -> Vec<Trim> {
    let numbers: Vec<u32> = version.unwrap_or_default().split('.').map_while(|part| part.parse().ok()).collect();
    if numbers >= vec![0, 4, 9, 2] {
        vec![Trim::BothEnds]
    } else if numbers == [0, 4, 9, 1] {
        vec![Trim::Start, Trim::BothEnds]
    } else if numbers >= vec![0, 4, 4] {
        vec![Trim::Start]
    } else {
        vec![Trim::Start, Trim::BothEnds, Trim::OneSpace]
    }
}

/// Tasks such as Winogrande work out the right index in `doc_to_text`, and never log it.
fn may_vary_context(settings: &Settings) -> bool {
    let sources = [settings.messages.get("doc_to_text"), settings.task.get("doc_to_target")];
    sources.iter().all(|source| source.and_then(Setting::as_str).is_some_and(is_code))
}

/// The log has a function's source, or its `repr` where the source could not be found.
fn is_code(setting: &str) -> bool {
    let is_repr = setting.starts_with('<') && setting.contains("function");
    is_repr || setting.contains("def ") || setting.contains("lambda ") || setting.starts_with("functools.")
}

/// With a chat template or a prefix, some versions leave the delimiter out.
fn delimiters(settings: &Settings) -> Option<Vec<String>> {
    let declared = match settings.messages.get("target_delimiter") {
        Some(delimiter) => delimiter.known().and_then(Value::as_str)?,
        None => " ",
    };
    let is_chat = settings.template.get("chat").is_some_and(|chat| chat.is(true));
    let mut delimiters = vec![declared.to_owned()];
    if is_chat || settings.messages.contains_key("gen_prefix") {
        delimiters.push(String::new());
    }
    Some(delimiters)
}
