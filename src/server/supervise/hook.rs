//! Calls a function of the program's for the admin listener, which must outlast its hangs and panics.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, thread};

use super::gate::Gate;
use crate::handler::panic;
use crate::logging;

/// What the function has returned, or a sentence on why it has not.
pub(super) type Answer<T> = Result<T, String>;

type Asker<T> = Box<dyn FnOnce(Answer<T>) + Send>;

/// One thread runs the function, and another keeps the time. Both end when this is dropped, except
/// that nothing can end a function that hangs. It is not called again until it has returned.
pub(super) struct Hook<T> {
    askers: Sender<Asker<T>>,
}

impl<T: Clone + Send + 'static> Hook<T> {
    /// `name` is that of the method that has taken the function.
    pub(super) fn spawn(
        name: &'static str,
        timeout: Duration,
        function: impl Fn() -> T + Send + 'static,
    ) -> io::Result<Self> {
        let (calls, orders) = mpsc::channel();
        let (returns, results) = mpsc::channel();
        thread::Builder::new().name("corelane-hook".into()).spawn(move || {
            for () in orders {
                let _ = returns.send(panic::contain(&function).ok());
            }
        })?;
        let (askers, inbox) = mpsc::channel();
        let caller = Caller { name, timeout, calls, results, is_overdue: false };
        thread::Builder::new().name("corelane-wait".into()).spawn(move || caller.run(&inbox))?;
        Ok(Self { askers })
    }

    pub(super) async fn ask(&self) -> Answer<T> {
        let gate = Arc::new(Gate::default());
        let opener = Arc::clone(&gate);
        // The caller runs for as long as this hook lives.
        let _ = self.askers.send(Box::new(move |answer| opener.open(answer)));
        gate.opened().await
    }

    pub(super) fn ask_and_block(&self) -> Answer<T> {
        let (sender, receiver) = mpsc::channel();
        let _ = self.askers.send(Box::new(move |answer| _ = sender.send(answer)));
        receiver.recv().map_err(|error| error.to_string())?
    }
}

struct Caller<T> {
    name: &'static str,
    timeout: Duration,
    calls: Sender<()>,
    /// `None` stands for a panic.
    results: Receiver<Option<T>>,
    /// A call has timed out, and may still be running.
    is_overdue: bool,
}

impl<T: Clone> Caller<T> {
    fn run(mut self, inbox: &Receiver<Asker<T>>) {
        let mut has_failed = false;
        while let Ok(first) = inbox.recv() {
            // All who have asked by now share one call.
            let askers: Vec<Asker<T>> = [first].into_iter().chain(inbox.try_iter()).collect();
            let answer = self.call();
            if let (Err(why), false) = (&answer, has_failed) {
                logging::warn!("{why}");
            }
            has_failed = answer.is_err();
            askers.into_iter().for_each(|asker| asker(answer.clone()));
        }
    }

    fn call(&mut self) -> Answer<T> {
        let Self { name, timeout, .. } = *self;
        let late = || {
            let timeout = humantime::format_duration(timeout);
            format!("the function given to `{name}` has not returned within {timeout}")
        };
        // The result of an overdue call is too old to use.
        if self.is_overdue && self.results.try_recv().is_err() {
            return Err(late());
        }
        let _ = self.calls.send(());
        let result = self.results.recv_timeout(timeout);
        self.is_overdue = result.is_err();
        result
            .map_err(|_| late())?
            .ok_or_else(|| format!("the function given to `{name}` panicked"))
    }
}
