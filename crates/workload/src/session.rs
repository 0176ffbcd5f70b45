//! What a client carries from one request to the next.

use serde::{Deserialize, Serialize};

use crate::cookies::CookieJar;
use crate::values::Bindings;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Session {
    pub(crate) bindings: Bindings,
    pub(crate) jar: CookieJar,
}

impl Session {
    pub(crate) fn clear(&mut self) {
        self.bindings.clear();
        self.jar.clear();
    }
}
