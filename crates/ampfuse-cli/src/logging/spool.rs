//! A bounded queue of lines with a thread that writes them, so that no call waits for a disk or a reader.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;
use std::{mem, thread};

/// The writer pauses this long after each batch, so that busy workers rarely pay for waking it.
const BATCH_PAUSE: Duration = Duration::from_millis(5);
/// What the buffers shrink to after a burst.
const USUAL_BYTES: usize = 128 << 10;
/// Opening a named pipe waits for its reader, and start-up waits no longer than this.
const OPEN_TIMEOUT: Duration = Duration::from_secs(1);

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Lines of either log that found the queue full, or could not be written.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

pub type Destination = Box<dyn Write>;

#[derive(Debug)]
pub struct Spool {
    limit: usize,
    queue: Mutex<Queue>,
    work: Condvar,
    idle: Condvar,
}

#[derive(Debug, Default)]
struct Queue {
    lines: Vec<u8>,
    /// The lines before this offset belong to the old file.
    reopen_at: Option<usize>,
    /// The writer has written everything and is asleep, so the next line must wake it.
    is_idle: bool,
}

impl Spool {
    /// Starts the writer. `name` is for messages, and `limit` is the most bytes that may wait.
    pub fn start(
        name: String,
        limit: usize,
        open: impl Fn() -> io::Result<Destination> + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let spool = Arc::new(Self { limit, queue: Mutex::default(), work: Condvar::new(), idle: Condvar::new() });
        let (own, (report, opened)) = (spool.clone(), mpsc::sync_channel(0));
        thread::Builder::new().name("ampfuse-log".into()).spawn(move || {
            let writer = match open() {
                Ok(destination) => Writer { name, destination, partial: Vec::new(), is_failing: false },
                Err(error) => {
                    return report
                        .send(error)
                        .unwrap_or_else(|late| tracing::error!("Cannot open {name}: {}.", late.0));
                }
            };
            drop(report);
            own.write_forever(writer, open)
        })?;
        opened.recv_timeout(OPEN_TIMEOUT).map_or(Ok(spool), Err)
    }

    /// Queues one whole line, or drops it.
    pub fn push(&self, line: &[u8]) {
        let mut queue = self.lock();
        if queue.lines.len() + line.len() > self.limit {
            DROPPED.fetch_add(1, Relaxed);
            return;
        }
        queue.lines.extend_from_slice(line);
        self.wake(queue);
    }

    /// Later lines go to a destination that is opened afresh.
    pub fn reopen(&self) {
        let mut queue = self.lock();
        queue.reopen_at = Some(queue.lines.len());
        self.wake(queue);
    }

    /// Waits for the queue to be written, and returns whether it was.
    pub fn flush(&self, timeout: Duration) -> bool {
        let waited = self.idle.wait_timeout_while(self.lock(), timeout, |queue| !queue.is_idle);
        waited.unwrap_or_else(PoisonError::into_inner).0.is_idle
    }

    fn wake(&self, mut queue: MutexGuard<'_, Queue>) {
        if mem::take(&mut queue.is_idle) {
            drop(queue);
            self.work.notify_one();
        }
    }

    fn write_forever(&self, mut writer: Writer, open: impl Fn() -> io::Result<Destination>) -> ! {
        let mut batch = Vec::new();
        loop {
            let reopen_at = self.take(&mut batch);
            let (before, after) = batch.split_at(reopen_at.unwrap_or(batch.len()));
            writer.write(before);
            if reopen_at.is_some() {
                writer.switch_to(open());
                writer.write(after);
            }
            batch.clear();
            batch.shrink_to(USUAL_BYTES);
            thread::sleep(BATCH_PAUSE);
        }
    }

    /// Waits for work, and swaps the queued lines with the empty `batch`.
    fn take(&self, batch: &mut Vec<u8>) -> Option<usize> {
        let mut queue = self.lock();
        if queue.lines.is_empty() && queue.reopen_at.is_none() {
            queue.is_idle = true;
            self.idle.notify_all();
            queue = self.work.wait_while(queue, |queue| queue.is_idle).unwrap_or_else(PoisonError::into_inner);
        }
        mem::swap(&mut queue.lines, batch);
        queue.reopen_at.take()
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Writer {
    name: String,
    destination: Destination,
    /// The rest of a line that a full disk cut short. It goes first, so that the file holds only whole lines.
    partial: Vec<u8>,
    is_failing: bool,
}

impl Writer {
    fn write(&mut self, lines: &[u8]) {
        if lines.is_empty() {
            return;
        }
        let partial = mem::take(&mut self.partial);
        let (mut partial, mut rest) = (&partial[..], lines);
        let result = self.send(&mut partial).and_then(|()| self.send(&mut rest));
        if let Some(end) = memchr::memchr(b'\n', rest)
            && lines[..lines.len() - rest.len()].last().is_some_and(|&last| last != b'\n')
        {
            (partial, rest) = rest.split_at(end + 1);
        }
        self.partial = partial.to_vec();
        DROPPED.fetch_add(memchr::memchr_iter(b'\n', rest).count() as u64, Relaxed);
        match (mem::replace(&mut self.is_failing, result.is_err()), result) {
            (false, Err(error)) => tracing::warn!("Cannot write {}, so its lines are dropped: {error}.", self.name),
            (true, Ok(())) => tracing::info!("Writing {} again.", self.name),
            _ => {}
        }
    }

    /// Like `write_all`, but leaves what was not written in `bytes`.
    fn send(&mut self, bytes: &mut &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.destination.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => *bytes = &bytes[count..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // A process that shares the pipe has made it non-blocking, as Node does.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => thread::sleep(BATCH_PAUSE),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn switch_to(&mut self, opened: io::Result<Destination>) {
        match opened {
            Ok(destination) => {
                self.destination = destination;
                DROPPED.fetch_add(u64::from(!mem::take(&mut self.partial).is_empty()), Relaxed);
            }
            Err(error) => tracing::warn!("Cannot reopen {}, so the old file stays in use: {error}.", self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use super::*;

    /// What a disk holds, and how much more it takes.
    struct Disk(Rc<RefCell<(Vec<u8>, usize)>>);

    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let (content, room) = &mut *self.0.borrow_mut();
            let count = bytes.len().min(*room);
            content.extend_from_slice(&bytes[..count]);
            *room -= count;
            if count == 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(count) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_line_cut_by_a_full_disk_is_finished_when_there_is_room() {
        let disk = Rc::new(RefCell::new((Vec::new(), 6)));
        let destination = Box::new(Disk(disk.clone()));
        let mut writer = Writer { name: "a log".into(), destination, partial: Vec::new(), is_failing: false };
        writer.write(b"one\ntwo\nthree\n");
        writer.write(b"four\n");
        disk.borrow_mut().1 = 100;
        writer.write(b"five\n");
        assert_eq!(disk.borrow().0, b"one\ntwo\nfive\n");
        assert_eq!(dropped_lines(), 2);
    }
}
