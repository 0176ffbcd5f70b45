//! Allocates a stack's ports.

use std::net::{IpAddr, TcpListener};

use corewise_model::text::BadInput;

use crate::part::LOOPBACK;

pub enum Ports {
    /// The next client-facing port and the next internal one. They are the same each time, whether free or not.
    Stable { public: u16, inner: u16 },
    /// Free ports. Each is held until this is dropped, so that they are distinct.
    Free(Vec<TcpListener>),
}

impl Ports {
    pub fn stable() -> Self {
        Self::Stable { public: 8080, inner: 19000 }
    }

    /// A client-facing port on `ip` or, with None, a port between tiers.
    pub fn take(&mut self, ip: Option<IpAddr>) -> Result<u16, BadInput> {
        match self {
            Self::Stable { public, inner } => {
                let next = if ip.is_some() { public } else { inner };
                let after = next.checked_add(1).ok_or_else(|| BadInput("the stack needs too many ports".to_owned()))?;
                Ok(std::mem::replace(next, after))
            }
            Self::Free(held) => {
                let ip = ip.unwrap_or(LOOPBACK);
                let address = TcpListener::bind((ip, 0)).and_then(|listener| held.push_mut(listener).local_addr());
                Ok(address.map_err(|error| BadInput(format!("cannot listen on {ip}: {error}")))?.port())
            }
        }
    }
}
