//! The signals that the process acts on. Off Unix there is only Ctrl-C.

pub use self::platform::Signals;

#[cfg(unix)]
mod platform {
    use std::task::Poll;
    use std::{fmt, future, io};

    use anyhow::Context;
    use rustix::process::{self, Pid, Signal as Number};
    use tokio::signal::unix::{self, SignalKind};

    const TERM: Signal = Signal(Number::TERM, "SIGTERM");
    const INT: Signal = Signal(Number::INT, "SIGINT");
    const HUP: Signal = Signal(Number::HUP, "SIGHUP");
    const QUIT: Signal = Signal(Number::QUIT, "SIGQUIT");
    const USR1: Signal = Signal(Number::USR1, "SIGUSR1");
    const USR2: Signal = Signal(Number::USR2, "SIGUSR2");

    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct Signal(Number, &'static str);

    impl Signal {
        pub fn pass_to(self, child: &tokio::process::Child) {
            let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) else { return };
            // A terminal has already sent these two to its whole foreground group, and many programs abort on a second
            // one.
            let is_in_foreground =
                || rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| process::getpgid(Some(pid)) == Ok(group));
            if [INT, QUIT].contains(&self) && is_in_foreground() {
                return;
            }
            if let Err(error) = process::kill_process(pid, self.0) {
                tracing::warn!("Cannot pass {self} on to the command: {error}.");
            }
        }
    }

    impl fmt::Display for Signal {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.1)
        }
    }

    #[derive(Debug)]
    pub struct Signals(Vec<(Signal, unix::Signal)>);

    impl Signals {
        /// Those that end the process.
        pub fn stops() -> anyhow::Result<Self> {
            Self::of(&[TERM, INT])
        }

        /// Those that ask for a reload.
        pub fn hangups() -> anyhow::Result<Self> {
            Self::of(&[HUP])
        }

        /// Those that a command is to get.
        pub fn for_child() -> anyhow::Result<Self> {
            Self::of(&[TERM, INT, HUP, QUIT, USR1, USR2])
        }

        fn of(signals: &[Signal]) -> anyhow::Result<Self> {
            let listen = |&signal: &Signal| {
                let stream = unix::signal(SignalKind::from_raw(signal.0.as_raw()));
                Ok((signal, stream.with_context(|| format!("cannot listen for {signal}"))?))
            };
            signals.iter().map(listen).collect::<anyhow::Result<_>>().map(Self)
        }

        pub async fn next(&mut self) -> Signal {
            future::poll_fn(|context| {
                let mut streams = self.0.iter_mut();
                let arrived =
                    streams.find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
                arrived.map_or(Poll::Pending, Poll::Ready)
            })
            .await
        }
    }
}

#[cfg(not(unix))]
mod platform {
    use std::{fmt, future};

    #[derive(Clone, Copy, Debug)]
    pub struct Signal;

    impl Signal {
        /// The console has sent it to the command already.
        pub fn pass_to(self, _child: &tokio::process::Child) {}
    }

    impl fmt::Display for Signal {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("Ctrl-C")
        }
    }

    #[derive(Debug)]
    pub struct Signals {
        hears_ctrl_c: bool,
    }

    impl Signals {
        pub fn stops() -> anyhow::Result<Self> {
            Ok(Self { hears_ctrl_c: true })
        }

        pub fn hangups() -> anyhow::Result<Self> {
            Ok(Self { hears_ctrl_c: false })
        }

        pub fn for_child() -> anyhow::Result<Self> {
            Self::stops()
        }

        pub async fn next(&mut self) -> Signal {
            if self.hears_ctrl_c && tokio::signal::ctrl_c().await.is_ok() { Signal } else { future::pending().await }
        }
    }
}
