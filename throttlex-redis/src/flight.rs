//! One round trip: batches that were written together, and what their replies mean.

use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{ConnectionAddr, Pipeline, RedisResult, ServerError, Value};

use crate::batch::Batch;
use crate::call::Call;
use crate::error::Error;
use crate::server::Server;

pub(crate) struct Flight {
    pub(crate) batches: Vec<Batch>,
    /// When it left, by the stopwatch.
    pub(crate) left: Duration,
    replies: BoxFuture<'static, RedisResult<Vec<Value>>>,
}

/// Calls that Redis certainly has not run, and that can be sent again.
pub(crate) struct Refused {
    pub(crate) calls: Vec<Call>,
    pub(crate) why: Refusal,
    /// What their callers are told if it goes on.
    pub(crate) error: Error,
}

#[derive(PartialEq)]
pub(crate) enum Refusal {
    /// The connection had closed before they were written.
    Closed,
    NoScript,
    /// The server has become a replica, the login has expired, or the address has become a cluster's. A new
    /// connection looks the name up, logs in and surveys the server again.
    Outdated,
    /// Their slot belongs to this node.
    Moved(ConnectionAddr),
    /// Their slot is moving to this node, which has their keys if any has.
    Ask(ConnectionAddr),
    /// Their slot is moving, and only some of their keys have.
    TryAgain,
}

impl Flight {
    /// It is written once it has been polled. Unless the server `knows_script`, the first batch brings it.
    pub(crate) fn new(
        mut batches: Vec<Batch>,
        mut connection: MultiplexedConnection,
        knows_script: bool,
        margin: Option<u64>,
        left: Duration,
    ) -> Self {
        let mut commands = Pipeline::with_capacity(batches.len());
        for (index, batch) in batches.iter_mut().enumerate() {
            if batch.is_asking() {
                commands.cmd("ASKING");
            }
            commands.add_command(batch.command(knows_script || index > 0, margin));
        }
        let replies = async move { connection.send_packed_commands(&commands, 0, commands.len()).await };
        Self { batches, left, replies: replies.boxed() }
    }

    pub(crate) fn calls(&self) -> usize {
        self.batches.iter().map(|batch| batch.calls.len()).sum()
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<RedisResult<Vec<Value>>> {
        self.replies.poll_unpin(cx)
    }

    /// Answers or fails each call, or else adds it to `refused`. Returns whether any failed.
    pub(crate) fn land(self, replies: Vec<Value>, server: &Server, refused: &mut Vec<Refused>) -> bool {
        let (mut replies, mut failed) = (replies.into_iter(), false);
        for mut batch in self.batches {
            let error = match replies.nth(usize::from(batch.is_asking())) {
                Some(Value::BulkString(reply)) if batch.answer(&reply).is_some() => continue,
                Some(Value::ServerError(reply)) => {
                    let error = server.error(describe(&reply));
                    if let Some(why) = refusal(&reply, server) {
                        refused.push(Refused { calls: batch.calls, why, error });
                        continue;
                    }
                    error
                }
                _ => server.error("its reply is not the script's"),
            };
            batch.fail(&error.of_answered_call());
            failed = true;
        }
        failed
    }
}

fn refusal(reply: &ServerError, server: &Server) -> Option<Refusal> {
    let details = reply.details().unwrap_or_default();
    let other_node = || {
        let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
        Some(server.neighbour(host, port.parse().ok()?))
    };
    match reply.code() {
        "NOSCRIPT" => Some(Refusal::NoScript),
        "MOVED" => other_node().map(Refusal::Moved),
        "ASK" => other_node().map(Refusal::Ask),
        "TRYAGAIN" => Some(Refusal::TryAgain),
        "READONLY" | "NOAUTH" | "CROSSSLOT" => Some(Refusal::Outdated),
        // The probe wraps the error of a command, and so does Redis 6.
        "ERR" if details.contains("READONLY ") => Some(Refusal::Outdated),
        _ => None,
    }
}

fn describe(reply: &ServerError) -> String {
    let advice = match reply.code() {
        "MOVED" => " (a cluster needs a URL that starts with redis+cluster://)",
        _ => "",
    };
    // Two kinds of reply quote a key, which must not reach a log.
    let details = reply.details().unwrap_or_default();
    let details = details.split_once(", with args").map_or(details, |(command, _)| command);
    match details.split_once("to access the '") {
        Some((who, _)) => format!("{} {who}to access the key", reply.code()),
        None => format!("{} {details}{advice}", reply.code()),
    }
}
