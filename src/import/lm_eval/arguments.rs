//! `model_args` and `gen_kwargs`: how they are written, and which layer each belongs to.

use crate::evidence::{Fields, Layer};
use crate::import::values::members;
use serde_json::Value;

const CIRCUMSTANCES: &[&str] = &[
    "device",
    "device_map",
    "parallelize",
    "cache_dir",
    "download_dir",
    "offload_folder",
    "data_parallel_size",
    "max_memory_per_gpu",
    "max_cpu_memory",
    "ca_cert_path",
    "verify_certificate",
    "trust_remote_code",
    "header",
    "headers",
    "token",
    "auth_token",
    "api_key",
];

const TEMPLATE: &[&str] = &[
    "tokenizer",
    "tokenizer_backend",
    "tokenizer_mode",
    "tokenizer_revision",
    "tokenized_requests",
    "use_fast_tokenizer",
    "add_bos_token",
    "prefix_token_id",
    "custom_prefix_token_id",
    "enable_thinking",
    "chat_template_args",
    "chat_template",
    "eos_string",
];

const DECODING: &[&str] = &[
    "max_gen_toks",
    "max_tokens",
    "max_length",
    "max_model_len",
    "truncate",
    "truncation",
    "truncation_side",
    "seed",
    "temperature",
    "top_p",
    "top_k",
    "reasoning_effort",
];

const RUNTIME: &[&str] = &[
    "max_retries",
    "timeout",
    "batch_size",
    "max_batch_size",
    "gpu_memory_utilization",
    "tensor_parallel_size",
    "pipeline_parallel_size",
    "enforce_eager",
    "enable_prefix_caching",
    "enable_chunked_prefill",
    "max_num_seqs",
    "max_num_batched_tokens",
    "swap_space",
    "attn_implementation",
    "logits_cache",
    "backend",
    "low_cpu_mem_usage",
    "use_accelerate",
    "distributed_executor_backend",
    "kv_cache_dtype",
];

/// The layer of a model argument, or None for a circumstance. An unknown one may well change the model.
pub fn layer(name: &str) -> Option<Layer> {
    if CIRCUMSTANCES.contains(&name) {
        None
    } else if TEMPLATE.contains(&name) {
        Some(Layer::Template)
    } else if DECODING.contains(&name) {
        Some(Layer::Decoding)
    } else if RUNTIME.contains(&name) {
        Some(Layer::Runtime)
    } else if name == "think_end_token" {
        Some(Layer::Evaluator)
    } else {
        Some(Layer::Model)
    }
}

/// The name under which other harnesses know a setting.
pub fn canonical(name: &str) -> &str {
    match name {
        "max_gen_toks" | "max_new_tokens" | "max_completion_tokens" => "max_tokens",
        "max_model_len" => "max_length",
        "until" => "stop",
        other => other,
    }
}

/// Arguments given as an object, or as `a=1,b=[2,3]`.
pub fn parse(given: &Value) -> Fields {
    let mut arguments = Fields::new();
    for (name, value) in members(given) {
        // A stop string may look like a number.
        let value = match value.as_str() {
            Some(text) if name != "until" => literal(text),
            _ => value.clone(),
        };
        arguments.insert(name.clone(), value);
    }
    for pair in split_outside_brackets(given.as_str().unwrap_or_default()) {
        if let Some((name, value)) = pair.split_once('=') {
            arguments.insert(name.trim().into(), literal(value.trim()));
        }
    }
    arguments
}

fn split_outside_brackets(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_i32;
    text.split(move |c| {
        match c {
            '[' | '{' | '(' => depth += 1,
            ']' | '}' | ')' => depth -= 1,
            _ => {}
        }
        c == ',' && depth <= 0
    })
}

/// A value as the harness's own argument parser reads it.
pub fn literal(text: &str) -> Value {
    match text {
        "True" | "true" => true.into(),
        "False" | "false" => false.into(),
        "None" | "null" => Value::Null,
        _ => text.parse::<serde_json::Number>().map_or_else(|_| text.into(), Value::Number),
    }
}
