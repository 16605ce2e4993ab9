//! A server on loopback, and a client for it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use throttlex::http::Admission;
use throttlex::{Denied, Limiter, ManualClock, PolicyLimiter};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;

/// Sends each request on a connection of its own, spelled exactly as given.
#[derive(Clone, Copy)]
pub struct Client {
    pub server: SocketAddr,
    pub from: IpAddr,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

/// A handler that any framework can serve.
pub type Handler = Arc<dyn Fn(Call) -> BoxFuture<'static, Result<HandlerResponse, Denied>> + Send + Sync>;

/// What a [`Handler`] is asked.
pub struct Call {
    pub path: String,
    pub query: String,
    pub admission: Option<Admission>,
}

pub enum HandlerResponse {
    Text(u16, String),
    Stream(BoxStream<'static, io::Result<&'static str>>),
}

/// An extension that the servers add to every request, as authentication would. They also add a
/// `throttlex::Request` in which `org` is `acme`.
#[derive(Clone)]
pub struct Plan(pub &'static str);

/// A limiter whose time stands still.
pub fn limiter(limits: &str) -> Limiter {
    Limiter::builder(limits).clock(ManualClock::new()).build().unwrap()
}

/// A limiter whose time stands still.
pub fn policy(text: &str) -> PolicyLimiter {
    PolicyLimiter::builder(text.parse().unwrap()).clock(ManualClock::new()).build().unwrap()
}

/// Serves until the test's runtime ends.
pub async fn serve(app: Router) -> Client {
    let (listener, client) = listen().await;
    tokio::spawn(
        axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future(),
    );
    client
}

pub fn handler<F>(answer: impl Fn(Call) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Result<HandlerResponse, Denied>> + Send + 'static,
{
    Arc::new(move |call| Box::pin(answer(call)))
}

pub async fn listen() -> (TcpListener, Client) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::of(listener.local_addr().unwrap().port());
    (listener, client)
}

/// Waits in real time for what another task or thread brings about.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), polling).await.unwrap_or_else(|_| panic!("never: {what}"));
}

impl Client {
    pub fn of(port: u16) -> Self {
        Self { server: (Ipv4Addr::LOCALHOST, port).into(), from: Ipv4Addr::LOCALHOST.into() }
    }

    /// `line` is a target, or a method and a target. Dropping the response closes the connection.
    pub async fn open(&self, line: &str, headers: &[(&str, &str)]) -> Response<Incoming> {
        let (method, target) = line.split_once(' ').unwrap_or(("GET", line));
        let mut request = Request::builder().method(method).uri(target);
        let host = headers.iter().all(|(name, _)| *name != "host").then_some(&("host", "localhost"));
        for (name, value) in headers.iter().chain(host) {
            request = request.header(*name, value.as_bytes());
        }
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((self.from, 0).into()).unwrap();
        let stream = TokioIo::new(socket.connect(self.server).await.unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request.body(Body::empty()).unwrap()).await.unwrap()
    }

    pub async fn send(&self, line: &str, headers: &[(&str, &str)]) -> Reply {
        let (head, body) = self.open(line, headers).await.into_parts();
        let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        Reply { status: head.status.as_u16(), headers: head.headers, text }
    }

    pub async fn get(&self, line: &str) -> Reply {
        self.send(line, &[]).await
    }

    /// Has one request admitted, and returns once a second is waiting on the limiter's `clock`.
    pub async fn second_request(self, clock: &ManualClock, line: &'static str) -> JoinHandle<Reply> {
        assert_eq!(self.get("/").await.status, 200);
        let waiter = tokio::spawn(async move { self.get(line).await });
        eventually("it waits", async || clock.next_wake().is_some()).await;
        waiter
    }

    pub async fn statuses<const N: usize>(&self, lines: [&str; N]) -> [u16; N] {
        let mut statuses = [0; N];
        for (status, line) in statuses.iter_mut().zip(lines) {
            *status = self.get(line).await.status;
        }
        statuses
    }

    pub async fn assert_one_search_an_hour(&self) {
        assert_eq!(self.get("/").await.text, "found");
        let reply = self.get("/").await;
        assert_eq!((reply.status, &reply.problem()["violated-policies"][0]), (429, &"search".into()));
        assert_eq!(reply.header("ratelimit"), format!(r#""search";r=0;t={}"#, reply.header("retry-after")));
        assert_eq!(reply.header("ratelimit-policy"), r#""search";q=1;w=3600"#);
    }

    /// The status of `/` with these headers.
    pub async fn status_with(&self, headers: &[(&str, &str)]) -> u16 {
        self.send("/", headers).await.status
    }
}

impl Call {
    pub fn admission(&self) -> &Admission {
        self.admission.as_ref().unwrap()
    }

    /// The path's last segment.
    pub fn number(&self) -> Option<u16> {
        self.path.rsplit('/').next()?.parse().ok()
    }
}

impl HandlerResponse {
    pub fn text(status: u16, text: impl ToString) -> Self {
        Self::Text(status, text.to_string())
    }

    pub fn stream(chunks: impl Stream<Item = io::Result<&'static str>> + Send + 'static) -> Self {
        Self::Stream(chunks.boxed())
    }
}

impl Reply {
    /// All lines of a field as one.
    pub fn header(&self, name: &str) -> String {
        self.headers.get_all(name).iter().map(|line| line.to_str().unwrap()).collect::<Vec<_>>().join(", ")
    }

    pub fn problem(&self) -> serde_json::Value {
        assert_eq!(self.header("content-type"), "application/problem+json");
        serde_json::from_str(&self.text).unwrap()
    }
}
