//! A node's connection: opening it, surveying the server, and making sure of one that has been idle.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, select_ok};
use tokio::time::{Instant, sleep, sleep_until};

use crate::error::Error;
use crate::server::{Connection, Server};
use crate::survey::Survey;

/// The least time between two attempts to connect.
const RECONNECT_PAUSE: Duration = Duration::from_millis(25);
/// A connection that has been unused for this long must answer a `PING` before it gets a call. If a NAT has
/// forgotten it, the call would be lost and could not be sent again.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// How much longer than usual that `PING` may take before another connection is opened as well.
const PING_GRACE: Duration = Duration::from_millis(10);
/// The time between two surveys, while they stay incomplete.
const SURVEY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Link {
    state: State,
    next_attempt: Option<Instant>,
    /// Set while the last survey is incomplete.
    next_survey: Option<Instant>,
}

#[derive(Default)]
enum State {
    #[default]
    Down,
    Waiting(BoxFuture<'static, Result<Progress, Error>>),
    Up(Connection),
}

enum Progress {
    Opened(Connection),
    /// With whether the survey is complete.
    Surveyed(Connection, bool),
    /// An idle connection has answered.
    Verified(Connection),
}

/// What a server has done on a [`Link`].
pub(crate) enum Reply {
    /// It has accepted a new connection.
    Connected,
    Answered,
    Failed(Error),
}

impl Link {
    /// The connection, if calls may be sent on it.
    pub(crate) fn ready(&mut self) -> Option<&mut Connection> {
        let is_survey_due = self.is_survey_due();
        if let (State::Up(connection), false) = (&mut self.state, is_survey_due) {
            Some(connection)
        } else {
            None
        }
    }

    /// Notes that the server has replied to a call.
    pub(crate) fn mark_used(&mut self) {
        if let State::Up(connection) = &mut self.state {
            connection.used = Instant::now();
        }
    }

    /// Starts whatever has to be done before a call is sent. None may be in flight.
    pub(crate) fn prepare(&mut self, server: &Server, survey: &Arc<Survey>) {
        self.state = match mem::take(&mut self.state) {
            State::Down => {
                let (server, now) = (server.clone(), Instant::now());
                let start = self.next_attempt.filter(|start| *start > now);
                self.next_attempt = Some(start.unwrap_or(now) + RECONNECT_PAUSE);
                State::Waiting(Box::pin(async move {
                    if let Some(start) = start {
                        sleep_until(start).await;
                    }
                    server.connection().await.map(Progress::Opened)
                }))
            }
            State::Up(connection) if connection.used.elapsed() >= IDLE_AFTER => {
                State::Waiting(verify_or_replace(server.clone(), connection).boxed())
            }
            State::Up(connection) if self.is_survey_due() => surveying(server, survey, connection),
            state => state,
        };
    }

    /// The next thing that has happened while there is no connection to send on.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        server: &Server,
        survey: &Arc<Survey>,
    ) -> Option<Reply> {
        let State::Waiting(future) = &mut self.state else { return None };
        let Poll::Ready(progress) = future.poll_unpin(cx) else { return None };
        let reply;
        (self.state, reply) = match progress {
            Ok(Progress::Opened(connection)) => (surveying(server, survey, connection), Reply::Connected),
            Ok(Progress::Surveyed(connection, is_complete)) => {
                self.next_survey = (!is_complete).then(|| Instant::now() + SURVEY_PAUSE);
                (State::Up(connection), Reply::Answered)
            }
            Ok(Progress::Verified(connection)) => (State::Up(connection), Reply::Answered),
            Err(error) => {
                server.distrust();
                (State::Down, Reply::Failed(error))
            }
        };
        Some(reply)
    }

    pub(crate) fn close(&mut self) {
        self.state = State::Down;
    }

    fn is_survey_due(&self) -> bool {
        self.next_survey.is_some_and(|time| time <= Instant::now())
    }
}

fn surveying(server: &Server, survey: &Arc<Survey>, connection: Connection) -> State {
    let (server, survey) = (server.clone(), survey.clone());
    State::Waiting(Box::pin(async move {
        let (connection, is_complete) = survey.run(&server, connection).await?;
        Ok(Progress::Surveyed(connection, is_complete))
    }))
}

/// Whichever answers first: the idle connection or, once that is late, a new one.
async fn verify_or_replace(server: Server, mut idle: Connection) -> Result<Progress, Error> {
    let wait = 2 * idle.round_trip + PING_GRACE;
    let verify = async { server.ping(&mut idle).await.map(|()| Progress::Verified(idle)) };
    let replace = async {
        sleep(wait).await;
        server.distrust();
        server.connection().await.map(Progress::Opened)
    };
    select_ok([verify.boxed(), replace.boxed()]).await.map(|(progress, _)| progress)
}
