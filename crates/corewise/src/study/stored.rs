//! A study without its credentials.

use corewise_model::refuse;
use corewise_model::text::BadInput;

use super::Study;
use super::secrets::{MASK, Masker};

impl Study {
    /// The study as its run folder keeps it.
    pub fn stored(&self) -> Result<Self, BadInput> {
        let (masker, mut table) = (Masker::new()?, Self { out: None, ..self.clone() }.table()?);
        table.iter_mut().for_each(|(_, value)| masker.mask_value("", value));
        Self::from_table(table)
    }

    /// The literal credentials that a started server is given, and so may repeat in its output or find in its configs.
    pub fn credentials(&self) -> Result<Vec<String>, BadInput> {
        let masker = Masker::new()?;
        let pairs = self.env.iter().chain(&self.set);
        let named = pairs.clone().filter(|(name, _)| masker.is_credential(name)).map(|(_, value)| value.clone());
        let texts = pairs.map(|(_, value)| value).chain(&self.command).chain(&self.stop_command);
        let within = texts.flat_map(|text| masker.credentials_in(text));
        // Masking a shorter one would garble all that the server says.
        Ok(named.chain(within).filter(|credential| credential.len() >= 4).collect())
    }

    /// Refuses a stored study whose credentials have not been given again.
    pub fn refuse_masks(&self) -> Result<(), BadInput> {
        let text = self.text()?;
        let lines: Vec<_> = text.lines().filter(|line| line.contains(MASK)).map(str::trim).collect();
        match lines[..] {
            [] => Ok(()),
            _ => refuse!("credentials are not stored; give these again as flags: {}", lines.join("; ")),
        }
    }
}
