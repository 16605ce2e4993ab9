//! An incoming request, before its body.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;

use axum::extract::connect_info::MockConnectInfo;
use axum::extract::{ConnectInfo, OriginalUri};
use http::request::Parts;
use http::{Extensions, Uri};

use super::gate::Gate;
use super::path;

/// What a layer's closures see of a request. It dereferences to the method, URI, headers and extensions.
pub struct Head<'a> {
    pub(super) parts: &'a Parts,
    pub(super) gate: &'a Gate,
    /// What the service was told of its connection.
    pub(super) peer: Option<IpAddr>,
}

impl<'a> Head<'a> {
    /// The client's address: the socket's peer, or what [trusted proxies](super::TrustedProxies) say. `None`
    /// if the server does not supply it.
    pub fn ip(&self) -> Option<IpAddr> {
        let peer = match &self.gate.peer {
            Some(find) => find(self.parts),
            None => self.peer.or_else(|| Some(reported_peer(&self.extensions)?.ip())),
        };
        let peer = peer.map(|peer| peer.to_canonical());
        self.gate.proxies.as_ref().map_or(peer, |proxies| proxies.client(peer, &self.headers))
    }

    /// The whole path, also inside a nested router: percent-decoded, with dot segments resolved and doubled
    /// slashes merged.
    pub fn path(&self) -> Cow<'a, str> {
        path::normalized(self.original_uri().path())
    }

    /// The URI with the prefix that a nested router strips.
    pub(super) fn original_uri(&self) -> &'a Uri {
        self.parts.extensions.get::<OriginalUri>().map_or(&self.parts.uri, |original| &original.0)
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

impl Deref for Head<'_> {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        self.parts
    }
}

/// Leaves out the URI and the headers, which may hold credentials.
impl fmt::Debug for Head<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Head").field("method", &self.method).finish_non_exhaustive()
    }
}
