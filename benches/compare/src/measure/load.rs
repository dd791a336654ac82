//! A load generator on CPUs of its own, with one request in flight on each connection.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::client::Checker;
use crate::rig::{Place, Running};
use crate::workloads::Workload;

const TIMER: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub server: &'a Running,
    pub workload: &'a Workload,
    pub connections: usize,
    /// Requests per second. Without one, each reply is followed by the next request.
    pub rate: Option<u32>,
    pub time: Duration,
}

pub struct Outcome {
    /// In nanoseconds. At a fixed rate they count from when a request was due, so that a stall is
    /// charged for every request that it held up.
    pub latencies: Histogram<u64>,
    pub per_second: f64,
    /// The server's CPU time in each second.
    pub server_cpus: f64,
}

impl Load<'_> {
    /// Runs a thread in each place: a warm-up, and then the time that counts.
    pub fn run(self, places: &[Place]) -> Result<Outcome> {
        self.share_out(places).map_err(|error| self.server.blame(error))
    }

    fn share_out(self, places: &[Place]) -> Result<Outcome> {
        let mut shares: Vec<Vec<TcpStream>> = Vec::new();
        for (index, place) in places.iter().enumerate() {
            let share = (index..self.connections).step_by(places.len());
            shares.push(place.run(|| share.map(|_| self.server.connect()).collect())?);
        }
        // Long enough for two requests on each connection.
        let warm_up = (self.time / 4).max(Duration::from_micros(30) * self.connections as u32);
        let from = Instant::now() + warm_up;
        let gap = self.rate.map(|rate| Duration::from_secs(places.len() as u64) / rate);

        let outcomes = std::thread::scope(|scope| {
            let spawn = |(place, streams): (&Place, _)| {
                let place = place.clone();
                scope.spawn(move || place.run(|| Client::new(self, streams, from)?.run(gap)))
            };
            let threads: Vec<_> = places.iter().zip(shares).map(spawn).collect();
            threads.into_iter().map(|it| it.join().expect("a client panicked")).collect::<Vec<_>>()
        });
        let mut outcomes = outcomes.into_iter();
        let mut total = outcomes.next().context("the client has no CPU")??;
        for outcome in outcomes {
            let outcome = outcome?;
            total.latencies += outcome.latencies;
            total.per_second += outcome.per_second;
        }
        ensure!(!total.latencies.is_empty(), "no request was answered in the time");
        Ok(total)
    }
}

struct Connection {
    stream: TcpStream,
    checker: Checker,
    /// When each unanswered request was due. Only the first has been sent.
    due: VecDeque<Instant>,
}

/// One thread's part.
struct Client<'a> {
    load: Load<'a>,
    request: Vec<u8>,
    connections: Vec<Connection>,
    /// The end of the warm-up, and the end of the load.
    from: Instant,
    until: Instant,
    latencies: Histogram<u64>,
    answered_in_time: u64,
    unanswered: usize,
}

impl<'a> Client<'a> {
    fn new(load: Load<'a>, streams: Vec<TcpStream>, from: Instant) -> Result<Self> {
        let open =
            |stream| Connection { stream, checker: Checker::default(), due: VecDeque::new() };
        Ok(Self {
            load,
            request: load.workload.request(),
            connections: streams.into_iter().map(open).collect(),
            from,
            until: from + load.time,
            latencies: Histogram::new(3)?,
            answered_in_time: 0,
            unanswered: 0,
        })
    }

    /// `gap` is the time between two requests, if the rate is fixed.
    fn run(mut self, gap: Option<Duration>) -> Result<Outcome> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for (index, connection) in self.connections.iter().enumerate() {
            epoll.add(&connection.stream, EpollEvent::new(EpollFlags::EPOLLIN, index as u64))?;
        }
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        epoll.add(&timer, EpollEvent::new(EpollFlags::EPOLLIN, TIMER))?;

        let (mut next_due, mut rotation) = (Instant::now(), (0..self.connections.len()).cycle());
        match gap {
            Some(gap) => timer.set(Expiration::Interval(gap.into()), TimerSetTimeFlags::empty())?,
            None => (0..self.connections.len()).try_for_each(|it| self.ask(it, Instant::now()))?,
        }

        let (mut events, mut buffer) = ([EpollEvent::empty(); 256], [0; 4096]);
        // The wall clock and the server's CPU clock, as the time that counts begins and ends.
        let (mut first, mut last) = (None, None);
        loop {
            // If a worker shares this CPU, it would otherwise wait for a whole time slice.
            std::thread::yield_now();
            let ready = epoll.wait(&mut events, 100u8)?;
            for event in &events[..ready] {
                if event.data() == TIMER {
                    timer.wait()?;
                } else {
                    self.receive(event.data() as usize, &mut buffer)?;
                }
            }
            let now = Instant::now();
            while let Some(gap) = gap.filter(|_| next_due <= now.min(self.until)) {
                self.ask(rotation.next().context("too few connections")?, next_due)?;
                next_due += gap;
            }
            for (reading, at) in [(&mut first, self.from), (&mut last, self.until)] {
                if reading.is_none() && now >= at {
                    *reading = Some((now, self.load.server.cpu_time()?));
                }
            }
            // Requests that are still out are the slowest, so they are waited for.
            if let (Some(first), Some(last), 0) = (first, last, self.unanswered) {
                return Ok(Outcome {
                    latencies: self.latencies,
                    per_second: self.answered_in_time as f64 / self.load.time.as_secs_f64(),
                    server_cpus: (last.1 - first.1)
                        .div_duration_f64(self.load.time.max(last.0 - first.0)),
                });
            }
            let is_late = now > self.until + Duration::from_secs(10);
            ensure!(!is_late, "{} requests had no answer 10 s after the end", self.unanswered);
        }
    }

    fn ask(&mut self, index: usize, due: Instant) -> Result<()> {
        self.unanswered += 1;
        self.connections[index].due.push_back(due);
        if self.connections[index].due.len() == 1 { self.send(index) } else { Ok(()) }
    }

    fn send(&mut self, index: usize) -> Result<()> {
        self.connections[index].stream.write_all(&self.request).context("cannot send")
    }

    fn receive(&mut self, index: usize, buffer: &mut [u8]) -> Result<()> {
        let connection = &mut self.connections[index];
        let len = match connection.stream.read(buffer) {
            Ok(0) => bail!("it closed a connection"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            read => read.context("cannot read")?,
        };
        let replies = connection.checker.feed(&buffer[..len], &self.load.workload.expect)?;
        let due = match (replies, connection.due.front()) {
            (0, _) => return Ok(()),
            (1, Some(&due)) => due,
            _ => bail!("it sent a reply too many"),
        };
        connection.due.pop_front();
        self.unanswered -= 1;
        let now = Instant::now();
        if now >= self.from {
            self.latencies.record((now - due).as_nanos() as u64)?;
            self.answered_in_time += u64::from(now < self.until);
        }
        if !connection.due.is_empty() {
            self.send(index)
        } else if self.load.rate.is_none() && now < self.until {
            self.ask(index, now)
        } else {
            Ok(())
        }
    }
}
