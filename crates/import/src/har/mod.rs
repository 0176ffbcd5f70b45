//! Imports a HAR file as one visit, with its pages, their embedded files and the think times between them.

mod correlate;
mod entry;
mod html;

use std::collections::HashSet;

use corewise_model::text::BadInput;
use serde_json::Value;

use self::entry::Entry;
use crate::draft::{BAD_URL, Draft, OTHER_HOST};
use crate::json::Lenient;

/// Think times are rounded down to this, since a shorter gap is the browser's own work.
const THINK_STEP_MS: i64 = 100;
const MAX_THINK_MS: i64 = 300_000;

pub fn read(archive: &Value, draft: &mut Draft) -> Result<(), BadInput> {
    draft.result.format = "HAR".to_owned();
    draft.is_journey = true;
    let mut entries = Vec::new();
    for entry in archive["log"]["entries"].items() {
        match Entry::parse(entry) {
            Some(entry) => entries.push(entry),
            None => draft.skip(BAD_URL, ""),
        }
    }
    entries.sort_by_key(|entry| entry.start_ms);
    let main = main_host(&entries, draft);
    let (mut responses, mut cookies_set) = (Vec::new(), HashSet::new());
    // The index of the latest page, and when it and its files had loaded.
    let mut latest_page: Option<(usize, i64)> = None;
    for Entry { mut request, response, start_ms, end_ms, is_cached, lacks_body, is_static } in entries {
        let (status, label) = (response.status(), request.label());
        if !draft.is_same_host(&main, &request.host) {
            draft.skip(OTHER_HOST, &request.host);
            continue;
        }
        let cookies = request.headers.extract_if(.., |(name, _)| name.eq_ignore_ascii_case("cookie"));
        for (_, header) in cookies {
            for (name, _) in header.split(';').filter_map(|cookie| cookie.trim().split_once('=')) {
                if cookies_set.insert(name.to_owned()) {
                    draft.omit("cookies that no recorded response set (record from before the login)", name);
                }
            }
        }
        cookies_set.extend(response.cookies().map(|(name, _)| name.to_owned()));
        request.is_embedded = is_static && latest_page.is_some() && (status < 300 || status == 304);
        request.status = Some(status).filter(|status| (300..400).contains(status) && *status != 304);
        if is_cached {
            draft.skip("served from the browser's cache", &label);
        } else if status == 101 {
            draft.skip("a WebSocket", &label);
        } else if !(200..400).contains(&status) {
            draft.skip("failed in the recording", &label);
        } else if request.method == "OPTIONS" && request.header("access-control-request-method").is_some() {
            draft.skip("a browser's CORS preflight", &label);
        } else if lacks_body && draft.allows(&request.method) {
            draft.skip("a body that is not in the recording (save the HAR with its content)", &label);
        } else {
            let is_embedded = request.is_embedded;
            let lacks_content = !is_embedded && request.method != "HEAD" && response.lacks_content();
            request.think_ms = Some(0);
            if !draft.add(request)? {
                continue;
            }
            if lacks_content {
                draft.omit(
                    "captures from responses that are not in the recording (save the HAR with its content)",
                    &label,
                );
            }
            responses.push(response);
            match &mut latest_page {
                Some((_, loaded_ms)) if is_embedded => *loaded_ms = end_ms.max(*loaded_ms),
                _ => {
                    if let Some((page, loaded_ms)) = latest_page.replace((draft.requests.len() - 1, end_ms)) {
                        let think = start_ms.saturating_sub(loaded_ms).clamp(0, MAX_THINK_MS);
                        draft.requests[page].think_ms = Some(think - think % THINK_STEP_MS);
                    }
                }
            }
        }
    }
    if let Some((page, _)) = latest_page {
        draft.requests[page].think_ms = None;
    }
    correlate::correlate(&mut draft.requests, &responses, &mut draft.placeholders);
    Ok(())
}

/// The host of the first HTML page, or else the one with the most requests that are not for static files.
fn main_host(entries: &[Entry], draft: &Draft) -> String {
    let is_page = |entry: &&Entry| entry.response.status() == 200 && entry.response.media_type().contains("html");
    let has_only_files = entries.iter().all(|entry| entry.is_static);
    match entries.iter().find(is_page) {
        Some(page) => draft.main_host([page.request.host.as_str()].into_iter()),
        None => draft
            .main_host(entries.iter().filter(|it| has_only_files || !it.is_static).map(|it| it.request.host.as_str())),
    }
}
