//! The store's own thread, which has the tokio runtime that bb8 needs.

use std::future::poll_fn;
use std::sync::{Arc, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::task::coop::unconstrained;

use crate::directory::Directory;
use crate::driver::Driver;
use crate::error::Error;
use crate::inbox::Inbox;
use crate::routes::Routes;
use crate::survey::Survey;
use crate::target::Target;

/// How long dropping waits for the thread to deliver amendments.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Stops the thread when it is dropped.
pub(crate) struct Worker {
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) routes: Arc<Routes>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) survey: Arc<Survey>,
    pub(crate) runtime: Handle,
    thread: ThreadId,
    /// Disconnects when the thread ends.
    news: Mutex<mpsc::Receiver<Started>>,
}

type Started = Result<(Handle, Arc<Directory>), Error>;

impl Worker {
    /// `margin` is the milliseconds to add to every TTL, if the clock is not Redis's.
    pub(crate) fn start(
        target: Target,
        inbox: Inbox,
        routes: Routes,
        survey: Survey,
        margin: Option<u64>,
    ) -> Result<Self, Error> {
        let (inbox, routes, (started, news)) = (Arc::new(inbox), Arc::new(routes), mpsc::channel());
        let survey = Arc::new(survey);
        let shared = (inbox.clone(), routes.clone(), survey.clone());
        let thread = thread::Builder::new().name("throttlex-redis".into()).spawn(move || {
            if let Err(error) = run(target, shared.0, shared.1, shared.2, margin, &started) {
                let _ = started.send(Err(error));
            }
        });
        let thread = thread.map_err(Error::thread)?.thread().id();
        let (runtime, directory) = news.recv().map_err(Error::thread)??;
        Ok(Self { inbox, routes, directory, survey, runtime, thread, news: Mutex::new(news) })
    }
}

impl Drop for Worker {
    /// Waits, as the process may be about to exit with releases and lease returns unsent.
    fn drop(&mut self) {
        self.inbox.close();
        if thread::current().id() != self.thread {
            let _ = self.news.get_mut().recv_timeout(SHUTDOWN_TIMEOUT);
        }
    }
}

fn run(
    target: Target,
    inbox: Arc<Inbox>,
    routes: Arc<Routes>,
    survey: Arc<Survey>,
    margin: Option<u64>,
    started: &mpsc::Sender<Started>,
) -> Result<(), Error> {
    let runtime = Builder::new_current_thread().enable_all().build().map_err(Error::thread)?;
    let result = runtime.block_on(async {
        let directory = Arc::new(Directory::new(target));
        let _ = started.send(Ok((Handle::current(), directory.clone())));
        let mut driver = Driver::new(inbox, routes, directory, survey, margin);
        // A task is woken from its own thread with no system call. If tokio made it yield halfway through
        // sending, round trips could change places.
        tokio::spawn(unconstrained(poll_fn(move |cx| driver.poll(cx)))).await.map_err(Error::thread)
    });
    // A name lookup that hangs must not keep the thread.
    runtime.shutdown_background();
    result
}
