//! TLS client settings: which certificates to trust, which protocol to offer, and whether to resume sessions.

use std::io;
use std::sync::Arc;

use corewise_model::measurement::TlsStats;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, HandshakeKind, RootCertStore, SignatureScheme,
};

use crate::options::{GeneratorOptions, Trust};

pub struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Tls {
    /// `name` is sent to the server, and its certificate must be for it.
    pub fn new(name: &str, options: &GeneratorOptions) -> Result<Self, BadInput> {
        let bad = |cause: &dyn std::fmt::Display| BadInput(format!("cannot set up TLS for {name}: {cause}"));
        #[expect(deprecated, reason = "it lacks only post-quantum exchange, and the other provider is slow to build")]
        let provider = Arc::new(crypto::ring::default_provider());
        let (pinned, roots) = match &options.trust {
            Trust::Anyone => (Vec::new(), Vec::new()),
            Trust::System => (Vec::new(), rustls_native_certs::load_native_certs().certs),
            Trust::Only(pem) => {
                let given: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
                (given.clone(), given)
            }
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots);
        let chains =
            match (&options.trust, WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone()).build())
            {
                (Trust::Anyone, _) => None,
                (_, Ok(verifier)) => Some(verifier),
                (Trust::Only(_), Err(_)) => return refuse!("--cacert holds no certificate in PEM form"),
                (Trust::System, Err(_)) => {
                    return refuse!("this host trusts no certificates; install ca-certificates or give --cacert");
                }
            };
        let verifier = Verifier { pinned, chains, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| bad(&error))?.dangerous();
        let builder = builder.with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match options.identity.as_deref().map(identity).transpose()? {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                builder.with_client_auth_cert(chain, key).map_err(|error| bad(&error).within("--cert"))?
            }
        };
        config.alpn_protocols = vec![if options.http2 { b"h2".to_vec() } else { b"http/1.1".to_vec() }];
        if !options.resumption {
            config.resumption = Resumption::disabled();
        }
        Ok(Self { config: Arc::new(config), name: name.to_owned().try_into().map_err(|error| bad(&error))? })
    }

    /// A copy with its own session cache, so that event loops share no lock.
    pub fn for_one_loop(&self, options: &GeneratorOptions) -> Self {
        let mut config = ClientConfig::clone(&self.config);
        if options.resumption {
            config.resumption = Resumption::default();
        }
        Self { config: Arc::new(config), name: self.name.clone() }
    }

    pub fn session(&self) -> io::Result<Box<ClientConnection>> {
        let session = ClientConnection::new(self.config.clone(), self.name.clone());
        session.map(Box::new).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

/// The certificate chain and the private key in a PEM text.
fn identity(pem: &str) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), BadInput> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
        _ if chain.is_empty() => refuse!("--cert holds no certificate in PEM form"),
        Ok(key) => Ok((chain, key)),
        Err(_) => refuse!("--cert and --key hold no private key in PEM form; an encrypted one must be decrypted first"),
    }
}

/// Adds a session's handshake to the statistics, if it completed.
pub fn note(session: &ClientConnection, stats: &mut TlsStats) {
    if let (false, Some(suite)) = (session.is_handshaking(), session.negotiated_cipher_suite()) {
        stats.cipher.get_or_insert_with(|| format!("{:?}", suite.suite()));
        let resumed = session.handshake_kind() == Some(HandshakeKind::Resumed);
        *if resumed { &mut stats.resumed_handshakes } else { &mut stats.full_handshakes } += 1;
    }
}

/// The result of checking a handshake's signature.
type Checked = Result<HandshakeSignatureValid, Error>;

#[derive(Debug)]
struct Verifier {
    /// Certificates that are trusted directly. `openssl req -x509` marks its certificates as CAs, which cannot be the
    /// leaf of a chain.
    pinned: Vec<CertificateDer<'static>>,
    /// Verifies certificate chains; `None` accepts any certificate.
    chains: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match &self.chains {
            Some(_) if self.pinned.contains(leaf) => rustls::client::verify_server_name(&leaf.try_into()?, name)?,
            Some(chains) => _ = chains.verify_server_cert(leaf, chain, name, ocsp, now)?,
            None => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], leaf: &CertificateDer, signed: &DigitallySignedStruct) -> Checked {
        self.if_verifying(|| crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms))
    }

    fn verify_tls13_signature(&self, message: &[u8], leaf: &CertificateDer, signed: &DigitallySignedStruct) -> Checked {
        self.if_verifying(|| crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// Skips a signature check if any certificate is accepted: it would prove nothing, and would reject X.509 v1.
    fn if_verifying(&self, verify: impl FnOnce() -> Checked) -> Checked {
        if self.chains.is_some() { verify() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}
