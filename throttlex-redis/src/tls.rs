//! The certificates of a store's connections.

use redis::{Client, ConnectionAddr, TlsCertificates};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::error::{Error, require};

/// Makes connections to `seeds`, and to the servers that they name, use `certificates`.
pub(crate) fn secure(seeds: &mut [ConnectionAddr], certificates: &TlsCertificates) -> Result<(), Error> {
    let TlsCertificates { root_cert: roots, client_tls: identity } = certificates;
    if !matches!(seeds[0], ConnectionAddr::TcpTls { .. }) {
        return require(
            roots.is_none() && identity.is_none(),
            "certificates need a URL that starts with rediss",
        );
    }
    // The parser's own errors quote a malformed line, which can be a whole private key.
    require(roots.as_deref().is_none_or(has_certificates), "the TLS roots are not certificates in PEM")?;
    if let Some(identity) = identity {
        let has_key = PrivateKeyDer::from_pem_slice(&identity.client_key).is_ok();
        require(has_certificates(&identity.client_cert), "the TLS identity has no certificates in PEM")?;
        require(has_key, "the TLS identity has no private key in PEM")?;
    }
    // This fails if the program has chosen a provider, which is then used.
    #[allow(deprecated, reason = "the provider with post-quantum algorithms needs more tools to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    for seed in seeds {
        let client = Client::build_with_tls(seed.clone(), certificates.clone()).map_err(Error::settings)?;
        *seed = client.get_connection_info().addr().clone();
    }
    Ok(())
}

/// Whether all of `pem` can be read, and it has a certificate.
fn has_certificates(pem: &[u8]) -> bool {
    CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().is_ok_and(|chain| !chain.is_empty())
}
