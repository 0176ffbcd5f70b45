//! Builds the body of a multipart form (RFC 7578).

use std::collections::BTreeMap;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use memchr::memmem;

use super::builder::Builder;
use super::schema::{FormFile, Located, TextOr};
use crate::interpolation::Interpolated;

/// It is fixed, so that a form without values is the same bytes in every request.
const BOUNDARY: &str = "corewise-7d1b0c5e94a3f862";

pub fn content_type() -> String {
    format!("multipart/form-data; boundary={BOUNDARY}")
}

/// A name between quotes, escaped as browsers do it.
fn escaped(name: &str) -> String {
    name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A")
}

impl Builder<'_> {
    /// The fields are sent in the order in which they are written.
    pub fn multipart(
        &mut self,
        fields: &BTreeMap<String, Located<TextOr<FormFile>>>,
    ) -> Result<Interpolated, BadInput> {
        let (mut fields, mut body) = (Vec::from_iter(fields), Interpolated::default());
        fields.sort_by_key(|(_, field)| field.span().start);
        for (name, field) in fields {
            body.push(format!("--{BOUNDARY}\r\nContent-Disposition: form-data; name=\"{}\"", escaped(name)));
            let rest = match field.get_ref() {
                TextOr::Text(text) => self.names.plain(&format!("\r\n\r\n{text}")),
                TextOr::Table(file) => self.form_file(file),
            };
            body.append(&self.at(field, rest)?);
            body.push("\r\n");
        }
        body.push(format!("--{BOUNDARY}--\r\n"));
        Ok(body)
    }

    /// The rest of its part's head, and its content.
    fn form_file(&mut self, FormFile { file, filename, content_type }: &FormFile) -> Result<Interpolated, BadInput> {
        let filename = filename.as_deref().or(file.rsplit('/').next()).unwrap_or_default();
        let guessed = mime_guess::from_path(file).first_or_octet_stream();
        let (_, content_type) =
            self.names.header("Content-Type", content_type.as_deref().unwrap_or(guessed.as_ref()))?;
        let mut part = self.names.components(&format!("; filename=\"{}\"\r\nContent-Type: ", escaped(filename)))?;
        part.append(&content_type);
        part.push("\r\n\r\n");
        self.attach(file, |bytes| match memmem::find(bytes, BOUNDARY.as_bytes()) {
            Some(_) => refuse!("it holds the boundary of corewise's forms; send it with body_file"),
            None => {
                part.push(bytes);
                Ok(part)
            }
        })
    }
}
