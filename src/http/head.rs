//! An incoming request, before its body.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use axum::extract::connect_info::MockConnectInfo;
use axum::extract::{ConnectInfo, OriginalUri};
use http::{Extensions, HeaderMap, Method, Request, Uri};

use super::gate::Gate;
use super::path;

/// What a layer's closures see of a request.
pub struct Head<'a> {
    /// The method.
    pub method: &'a Method,
    /// The URI, less the prefix of any nested router that the layer is in.
    pub uri: &'a Uri,
    /// The headers, as the client sent them.
    pub headers: &'a HeaderMap,
    /// What the server and earlier layers have added.
    pub extensions: &'a Extensions,
    pub(super) gate: &'a Gate,
    /// What the service was told of its connection.
    peer: Option<IpAddr>,
}

impl<'a> Head<'a> {
    /// The client's address: the socket's peer, or what [trusted proxies](super::TrustedProxies) say. `None`
    /// if the server does not supply it.
    #[inline]
    pub fn ip(&self) -> Option<IpAddr> {
        let peer = match &self.gate.peer {
            Some(find) => find(self.extensions),
            None => self.peer.or_else(|| Some(reported_peer(self.extensions)?.ip())),
        };
        match &self.gate.proxies {
            Some(proxies) => proxies.client(peer.map(|peer| peer.to_canonical()), self.headers),
            None => Some(peer?.to_canonical()),
        }
    }

    /// The whole path, also inside a nested router: percent-decoded, with dot segments resolved and doubled
    /// slashes merged.
    pub fn path(&self) -> Cow<'a, str> {
        path::normalized(self.original_uri().path())
    }

    #[inline]
    pub(super) fn new<B>(request: &'a Request<B>, gate: &'a Gate, peer: Option<IpAddr>) -> Self {
        let (headers, extensions) = (request.headers(), request.extensions());
        Self { method: request.method(), uri: request.uri(), headers, extensions, gate, peer }
    }

    /// The URI with the prefix that a nested router strips.
    pub(super) fn original_uri(&self) -> &'a Uri {
        self.extensions.get::<OriginalUri>().map_or(self.uri, |original| &original.0)
    }
}

fn reported_peer(extensions: &Extensions) -> Option<SocketAddr> {
    if let Some(ConnectInfo(peer)) = extensions.get() {
        return Some(*peer);
    }
    #[cfg(feature = "tonic")]
    if let Some(connection) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return connection.remote_addr();
    }
    extensions.get().map(|MockConnectInfo(peer)| *peer)
}

/// Leaves out the URI and the headers, which may hold credentials.
impl fmt::Debug for Head<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Head").field("method", &self.method).finish_non_exhaustive()
    }
}
