use super::*;
use crate::seeded;
use proptest::prelude::*;
use serde_json::Value;

const RANDOM: &str = "Zq81hVx0TnB4mKd7LwPe92sRfY6uAc3J";

fn clean(text: &str, scope: Scope) -> String {
    String::from_utf8(scrub(text.as_bytes(), scope).into_owned()).unwrap()
}

fn nested(text: &str, depth: usize) -> String {
    (0..depth).fold(text.into(), |text, _| Value::String(text).to_string())
}

#[test]
fn secrets_go_at_any_depth_of_nesting() {
    let carriers = [
        "use sk-# now",
        "line\nsk-ant-api03-#",
        "hf_#",
        "Authorization: Bearer #",
        "authorization: Basic #==",
        "curl -H 'x-api-key: #'",
        "https://me:#@example.org/v1",
        "https://example.org/v1?alt=sse&key=#",
        "OPENAI_API_KEY=# python run.py",
        "{\"api_key\": \"#\"}",
        "{'aws_secret_access_key': '#'}",
        "-----BEGIN RSA PRIVATE KEY-----\n#\n#\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\n#\n#",
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.#",
    ];
    for carrier in carriers {
        for depth in 1..4 {
            let cleaned = clean(&nested(&carrier.replace('#', RANDOM), depth), Scope::Content);
            assert!(!cleaned.contains(&RANDOM[8..]) && cleaned.contains(REDACTED), "{cleaned}");
            serde_json::from_str::<Value>(&cleaned).unwrap();
        }
    }
}

#[test]
fn escaped_spellings_do_not_hide_a_secret() {
    for text in [format!(r#""\u0073k\u002d{RANDOM}""#), format!(r#""https:\/\/me:{RANDOM}@example.org""#)] {
        assert!(!clean(&text, Scope::Content).contains(RANDOM));
    }
}

#[test]
fn settings_lose_even_plain_looking_credentials() {
    let cleaned = clean(r#"{"args":"model=m,api_key=abc,token=abc,max_tokens=5","password":"a b c"}"#, Scope::Settings);
    assert_eq!(
        cleaned,
        r#"{"args":"model=m,api_key=[redacted],token=[redacted],max_tokens=5","password":"[redacted]"}"#
    );
}

#[test]
fn ordinary_text_is_left_alone() {
    let settings =
        r#"{"max_tokens":20,"eos_token":"</s>","api_key":null,"args":"token=True,think_end_token=x","key":"a"}"#;
    assert_eq!(clean(settings, Scope::Settings), settings);
    for text in [
        "a task-specific-instruction-following-benchmark and sk-learn-model-selection-tips",
        "the bearer instruments, a Bearer certificate",
        "client = OpenAI(api_key=api_key); api_key = os.environ['KEY1']; password = 'hunter2'",
        r#"{"token":"abc123def456","doc_hash":"bf693f4a6a8c19bf283cdbdbeaac69c13e1cb69c4d7f56f6623f6856b66dd7c4"}"#,
        "postgres://user:password@localhost/db and api_key='YOUR_API_KEY_123'",
        "MKT ASIAGLLKVVDEAAKQLGSE",
    ] {
        assert_eq!(clean(&nested(text, 1), Scope::Content), nested(text, 1));
    }
}

proptest! {
    #![proptest_config(seeded(20_000))]

    #[test]
    fn valid_json_stays_valid(parts in prop::collection::vec(prop::sample::select(&[
        "api_key", "token", "=", ":", " ", "\"", "'", "\\", "\n", "Bearer ", "sk-", RANDOM, "://", "@", "?key=",
        "é", "/", "-----BEGIN PRIVATE KEY-----", "\\u002d", ",",
    ][..]), 0..14), split in 0..14_usize) {
        let (key, value) = parts.split_at(split.min(parts.len()));
        let text = serde_json::json!({key.concat(): value.concat(), "z": [value.concat(), 1]}).to_string();
        for scope in [Scope::Settings, Scope::Content] {
            let cleaned = clean(&text, scope);
            prop_assert!(serde_json::from_str::<Value>(&cleaned).is_ok(), "{cleaned}");
        }
    }
}
