//! Reads the events of a language model's streamed completion: OpenAI's chat and text completions, its Responses API,
//! and Anthropic's Messages API. Only an event with content is a token, and only the server knows how many tokens it has.

use corewise_http::events::{Event, EventKind};
use corewise_workload::response::excerpt;
use serde_json::Value;

/// The data of the event that ends a chat or text completion.
const END_MARKER: &[u8] = b"[DONE]";
/// The fields of a choice's `delta` that the model generates.
const GENERATED: [&str; 7] =
    ["content", "reasoning_content", "reasoning", "refusal", "tool_calls", "function_call", "audio"];

/// What the events of one stream have said so far.
#[derive(Debug, Default)]
pub struct Contents {
    /// Whether the request asks for a completion. Pings then say only that its first token is not ready.
    skips_pings: bool,
    /// Whether the stream is a completion, which its first event tells.
    pub is_completion: Option<bool>,
    /// Whether a completion has said that it is over.
    pub has_finished: bool,
    pub output_tokens: Option<u64>,
    /// The start of the first event that reports an error.
    pub error: Option<String>,
}

impl Contents {
    pub fn new(skips_pings: bool) -> Self {
        Self { skips_pings, ..Self::default() }
    }

    /// Reads an event, and returns whether it counts as one.
    pub fn read(&mut self, Event { data, kind: name }: Event) -> bool {
        self.has_finished |= data == END_MARKER;
        if data == END_MARKER || (name == EventKind::Unnamed && data.is_empty()) {
            return false;
        }
        let json: Value = match self.is_completion {
            Some(false) => Value::Null,
            _ => serde_json::from_slice(data).unwrap_or_default(),
        };
        let kind = json["type"].as_str().unwrap_or_default();
        if self.skips_pings && (name == EventKind::Ping || kind == "ping") {
            return false;
        }
        let is_first_of_completion = json["choices"].is_array() || matches!(kind, "response.created" | "message_start");
        let is_completion = *self.is_completion.get_or_insert(is_first_of_completion);
        let has_failed = is_completion && (!json["error"].is_null() || matches!(kind, "error" | "response.failed"));
        if name == EventKind::Error || has_failed || json["error"]["message"].is_string() {
            self.error.get_or_insert_with(|| excerpt(data).unwrap_or_default());
            return false;
        }
        if !is_completion {
            return true;
        }
        let choices = json["choices"].as_array().map_or(&[][..], Vec::as_slice);
        self.has_finished |= choices.iter().any(|choice| is_present(&choice["finish_reason"]))
            || matches!(kind, "response.completed" | "response.incomplete" | "message_stop");
        let counts = [
            &json["usage"]["completion_tokens"],
            &json["usage"]["output_tokens"],
            &json["response"]["usage"]["output_tokens"],
        ];
        self.output_tokens = counts.into_iter().find_map(Value::as_u64).or(self.output_tokens);
        let has_content = |choice: &Value| {
            is_present(&choice["text"]) || GENERATED.iter().any(|key| is_present(&choice["delta"][key]))
        };
        choices.iter().any(has_content)
            || (kind.ends_with(".delta") && is_present(&json["delta"]))
            || (kind == "content_block_delta"
                && ["text", "thinking", "partial_json"].iter().any(|key| is_present(&json["delta"][key])))
    }
}

fn is_present(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `1` for each event that counts, and what the stream has said in the end.
    fn read(events: &[&str]) -> (String, Contents) {
        let mut contents = Contents::new(true);
        let counts = events.iter().map(|data| contents.read(Event { data: data.as_bytes(), kind: EventKind::Unnamed }));
        (counts.map(|counts| if counts { '1' } else { '0' }).collect(), contents)
    }

    #[test]
    fn only_events_with_content_are_tokens_and_the_usage_is_the_servers() {
        let chat = [
            r#"{"choices":[{"delta":{"role":"assistant","content":""},"finish_reason":null}]}"#,
            r#"{"choices":[{"delta":{"reasoning_content":"Hm"}}]}"#,
            r#"{"choices":[{"text":" two tokens"}],"usage":null}"#,
            r#"{"choices":[{"delta":{"tool_calls":[]},"finish_reason":"stop"}]}"#,
            r#"{"choices":[],"usage":{"completion_tokens":3}}"#,
        ];
        let responses = [
            r#"{"type":"response.created","response":{"usage":null}}"#,
            r#"{"type":"response.output_text.delta","delta":"a"}"#,
            r#"{"type":"response.output_text.delta","delta":"b"}"#,
            r#"{"type":"response.output_text.done","text":"ab"}"#,
            r#"{"type":"response.completed","response":{"usage":{"output_tokens":3}}}"#,
        ];
        let messages = [
            r#"{"type":"message_start","message":{"usage":{"output_tokens":1}}}"#,
            r#"{"type":"content_block_delta","delta":{"type":"thinking_delta","thinking":"a"}}"#,
            r#"{"type":"content_block_delta","delta":{"type":"text_delta","text":"b"}}"#,
            r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":3}}"#,
            r#"{"type":"message_stop"}"#,
        ];
        for events in [chat, responses, messages] {
            let (counted, contents) = read(&events);
            assert_eq!((&*counted, contents.output_tokens, contents.has_finished), ("01100", Some(3), true));
            assert!(!read(&events[..3]).1.has_finished);
        }
    }

    #[test]
    fn what_only_keeps_a_stream_open_is_not_its_first_token() {
        let (counted, contents) =
            read(&["", r#"{"type":"ping"}"#, r#"{"choices":[]}"#, r#"{"choices":[{"text":"a"}]}"#]);
        assert_eq!((&*counted, contents.is_completion), ("0001", Some(true)));
        let counts = |skips_pings, kind| Contents::new(skips_pings).read(Event { data: b"", kind });
        assert_eq!([counts(true, EventKind::Ping), counts(false, EventKind::Ping)], [false, true]);
        assert_eq!([counts(false, EventKind::Unnamed), counts(false, EventKind::Other)], [false, true]);
    }

    #[test]
    fn an_error_fails_a_completion_but_is_only_data_in_another_stream() {
        let error = r#"{"error":{"message":"overloaded"}}"#;
        assert_eq!(read(&[error, "[DONE]"]).1.error.as_deref(), Some(error));
        assert!(read(&[r#"{"choices":[]}"#, r#"{"error":"overloaded"}"#]).1.error.is_some());
        let (counted, contents) = read(&[r#"{"error":"disk full"}"#, error, "text"]);
        assert_eq!((&*counted, contents.error), ("111", None));
    }
}
