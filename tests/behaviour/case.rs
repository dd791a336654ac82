//! A row of the table: a request, and all that it has to come to.

use std::io;

use crate::client::Caller;
use crate::common::Response;
use crate::common::any_client::Length;
use crate::site::Site;

pub struct Case {
    method: &'static str,
    target: String,
    headers: Vec<(String, String)>,
    length: Length,
    body: Vec<u8>,
    /// `None` if the client never ends the body.
    trailers: Option<Vec<(&'static str, &'static str)>>,

    status: u16,
    text: Expected,
    /// Each name with all of its values, joined by commas. An empty one must be absent.
    reply_headers: Vec<(&'static str, String)>,
    /// The counter that has to rise by one, besides that of the status.
    counter: Option<&'static str>,
}

enum Expected {
    Exactly(Vec<u8>),
    Containing(&'static str),
    /// The client must be able to tell that the response is incomplete.
    CutOff,
}

pub fn request(method: &'static str, target: impl Into<String>) -> Case {
    Case {
        method,
        target: target.into(),
        headers: Vec::new(),
        length: Length::NoBody,
        body: Vec::new(),
        trailers: Some(Vec::new()),
        status: 200,
        text: Expected::Exactly(Vec::new()),
        reply_headers: Vec::new(),
        counter: None,
    }
}

impl Case {
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self { length: Length::Stated(body.len()), body, ..self }
    }

    pub fn body_of_unknown_length(self, body: impl Into<Vec<u8>>) -> Self {
        Self { length: Length::Unknown, body: body.into(), ..self }
    }

    /// The head announces `len` bytes, of which the client sends only `start`.
    pub fn unfinished_body(self, len: usize, start: &str) -> Self {
        Self { length: Length::Stated(len), body: start.into(), trailers: None, ..self }
    }

    pub fn trailer(self, name: &'static str, value: &'static str) -> Self {
        Self { trailers: Some(vec![(name, value)]), ..self }
    }

    pub fn gets(self, status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, text: Expected::Exactly(body.into()), ..self }
    }

    pub fn fails(self, status: u16, cause: &'static str) -> Self {
        Self { status, text: Expected::Containing(cause), ..self }
    }

    pub fn ends_cut_off(self) -> Self {
        Self { text: Expected::CutOff, ..self }
    }

    pub fn with(mut self, name: &'static str, values: impl ToString) -> Self {
        self.reply_headers.push((name, values.to_string()));
        self
    }

    pub fn without(self, name: &'static str) -> Self {
        self.with(name, "")
    }

    /// The same case for the copy of its route under `prefix`, whose middleware marks the response.
    pub fn behind_middleware(self, prefix: &str) -> Self {
        // The server refuses an async handler's 1xx only when all middleware has returned.
        let is_marked = !self.target.starts_with("/async/status/1");
        let case = Self { target: format!("{prefix}{}", self.target), ..self };
        if is_marked { case.with("x-middleware", "seen") } else { case }
    }

    pub fn counts(self, counter: &'static str) -> Self {
        Self { counter: Some(counter), ..self }
    }

    fn name(&self) -> String {
        let header = self.headers.first().map_or("", |(name, _)| name);
        format!("{} {:.40} {header} with {} bytes", self.method, self.target, self.body.len())
    }

    fn exchange(&self, client: &mut Caller) -> io::Result<Response> {
        let headers: Vec<_> =
            self.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        client.send_head(self.method, &self.target, &headers, self.length)?;
        if !self.body.is_empty() {
            client.send_data(&self.body)?;
        }
        if let Some(trailers) = &self.trailers {
            client.end_body(trailers)?;
        }
        client.response()
    }

    fn judge(&self, result: &io::Result<Response>) -> Result<(), String> {
        let response = match (result, &self.text) {
            (Err(error), Expected::CutOff) if error.kind() != io::ErrorKind::WouldBlock => {
                return Ok(());
            }
            (Err(error), _) => return Err(error.to_string()),
            (Ok(response), _) => response,
        };
        let text = String::from_utf8_lossy(&response.body);
        let is_body_right = match &self.text {
            Expected::Exactly(body) => response.body == *body,
            Expected::Containing(cause) => text.contains(cause),
            Expected::CutOff => false,
        };
        if response.status != self.status || !is_body_right {
            return Err(format!("got {} with {text:.80}", response.status));
        }
        for (name, expected) in &self.reply_headers {
            let named = response.headers.iter().filter(|(it, _)| it == name);
            let values = named.map(|(_, value)| &**value).collect::<Vec<_>>().join(",");
            if values != *expected {
                return Err(format!("{name} is {values:?}"));
            }
        }
        response.header("date").map(drop).ok_or("it has no date".to_owned())
    }
}

/// Runs the cases in order. They share a connection for as long as the server keeps it open.
pub fn run_all(cases: Vec<Case>, site: &Site) {
    let (mut client, mut counters) = (site.connect(), site.counters());
    let (mut faults, mut lengths) = (Vec::new(), Vec::new());
    for case in &cases {
        let result = case.exchange(&mut client);
        if let Err(fault) = case.judge(&result) {
            faults.push(format!("{}: {fault}", case.name()));
        }

        let before = std::mem::replace(&mut counters, site.counters());
        let mut risen = Vec::new();
        for (name, count) in &counters {
            risen.extend((before[name]..*count).map(|_| name.clone()));
        }
        let mut expected = vec![format!("replies {}xx", case.status / 100)];
        expected.extend(case.counter.map(str::to_owned));
        expected.sort();
        if risen != expected {
            faults.push(format!("{}: it was counted as {risen:?}", case.name()));
        }

        let response = result.ok();
        let stays_open = response.as_ref().is_some_and(|it| it.header("connection").is_none());
        if !site.column.has_streams() && !stays_open {
            client = site.connect();
        }
        lengths.push(response.map(|response| response.body.len() as u64));
    }

    let logged = site.logged(cases.len());
    assert_eq!(logged.len(), cases.len(), "a request is logged twice");
    for ((case, length), (status, bytes)) in cases.iter().zip(lengths).zip(logged) {
        if status != u64::from(case.status) || length.is_some_and(|length| length != bytes) {
            faults.push(format!("{}: it was logged as {status} with {bytes} bytes", case.name()));
        }
    }
    assert!(faults.is_empty(), "over {:?}:\n{}", site.column, faults.join("\n"));
}
