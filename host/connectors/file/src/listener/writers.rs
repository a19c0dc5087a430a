//! Finds out whether a file is still open for writing, whichever user has it open.
//!
//! A read lease gives a sure answer, but needs the file's owner or `CAP_LEASE`. Without one, inotify says which files
//! have been written and closed since the listener started.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};

/// The `statfs` types of NFS, SMB in three versions, 9P, Ceph, FUSE and VirtualBox's shared folders.
const SHARES: [u32; 8] =
    [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x00c3_6400, 0x6573_5546, 0x786f_4256];

/// What is known of a file's writer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    /// The kernel says that a writer has the file open.
    Open,
    /// The writer has written to the file, and has not been seen to close it.
    Unclosed,
    /// The writer has closed the file, or renamed it into place.
    Finished,
    /// The writer may have opened the file before the listener started.
    Unknown,
    /// The writer cannot be seen at all, as when it is on another machine.
    Invisible,
}

/// The last thing that inotify said of a file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastEvent {
    Created,
    Written,
    Finished,
}

struct WatchedFolder {
    path: PathBuf,
    /// True if files are dropped there. In any other folder, only writes count.
    has_arrivals: bool,
}

/// What inotify has reported so far.
#[derive(Default)]
struct Observations {
    /// The watched folders, by their watch descriptors.
    folders: HashMap<i32, WatchedFolder>,
    files: HashMap<PathBuf, LastEvent>,
    /// The cookie of a rename that has begun, and the file's last event.
    moving: Option<(u32, LastEvent)>,
}

/// Watches for the writers of a drop folder's files.
pub(super) struct Writers {
    /// This is missing if the system's limit on inotify instances has been reached.
    inotify: Option<AsyncFd<OwnedFd>>,
    observed: Mutex<Observations>,
}

impl Writers {
    pub fn new() -> io::Result<Self> {
        // A writer that opens a file during our lease makes the kernel send SIGIO, which by default ends the process.
        // Tokio's handler stays after its stream is dropped.
        drop(signal(SignalKind::io())?);
        let inotify = open_inotify()
            .inspect_err(|error| tracing::warn!("a drop folder cannot be watched for writers: {error}"));
        Ok(Self { inotify: inotify.ok(), observed: Mutex::default() })
    }

    /// Watches a folder, which may have been replaced since the last call. Unless `has_arrivals`, only writes count.
    pub fn watch(&self, folder: &Path, has_arrivals: bool) {
        let events = WatchFlags::CREATE
            | WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::MOVE
            | WatchFlags::DELETE
            | WatchFlags::EXCL_UNLINK
            | WatchFlags::ONLYDIR;
        let Some(inotify) = &self.inotify else { return };
        let Ok(watch) = inotify::add_watch(inotify, folder, events) else { return };
        let mut observed = self.observed.lock();
        if !observed.folders.contains_key(&watch) {
            observed.folders.retain(|_, other| other.path != folder);
            observed.files.retain(|file, _| file.parent() != Some(folder));
            observed.folders.insert(watch, WatchedFolder { path: folder.into(), has_arrivals });
        }
    }

    /// Reads events as they come, so that the kernel's queue does not overflow while the listener is busy. It never ends.
    pub async fn follow(&self) {
        while let Some(inotify) = &self.inotify
            && let Ok(mut ready) = inotify.readable().await
        {
            ready.clear_ready();
            self.catch_up();
            tokio::task::yield_now().await;
        }
        std::future::pending().await
    }

    fn catch_up(&self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let mut observed = self.observed.lock();
        while let Ok(event) = events.next() {
            observed.note(&event);
        }
    }

    /// Finds out about a file's writer. `file` is the file at `path`, open for reading unless that is not allowed.
    pub fn of(&self, path: &Path, file: Option<&File>, length: u64) -> Writer {
        // A share refuses leases for reasons of its own, and grants them while another machine writes.
        let folder = path.parent().unwrap_or(path);
        let is_share =
            rustix::fs::statfs(folder).is_ok_and(|system| SHARES.contains(&(system.f_type as u32)));
        match file.filter(|_| !is_share).map(try_lease) {
            Some(Ok(())) => return Writer::Finished,
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return Writer::Open,
            _ => {}
        }
        self.catch_up();
        let observed = self.observed.lock();
        match observed.files.get(path) {
            // A hard link has content that was never written under its name, and is never closed.
            Some(LastEvent::Created) if length > 0 => Writer::Finished,
            Some(LastEvent::Created | LastEvent::Written) => Writer::Unclosed,
            Some(LastEvent::Finished) => Writer::Finished,
            None if is_share || observed.folders.is_empty() => Writer::Invisible,
            None => Writer::Unknown,
        }
    }
}

impl Observations {
    fn note(&mut self, event: &inotify::Event) {
        let is = |kind| event.events().contains(kind);
        if is(ReadFlags::QUEUE_OVERFLOW) {
            self.files.clear();
        }
        let Some(WatchedFolder { path: folder, has_arrivals }) = self.folders.get(&event.wd()) else {
            return;
        };
        let Some(name) = event.file_name().filter(|_| !is(ReadFlags::ISDIR)) else { return };
        let path = folder.join(OsStr::from_bytes(name.to_bytes()));
        let last = if is(ReadFlags::MODIFY) {
            LastEvent::Written
        } else if is(ReadFlags::CLOSE_WRITE) {
            LastEvent::Finished
        } else if *has_arrivals && is(ReadFlags::CREATE) {
            LastEvent::Created
        } else if *has_arrivals && is(ReadFlags::MOVED_TO) {
            let moved = self.moving.take_if(|(cookie, _)| *cookie == event.cookie());
            moved.map_or(LastEvent::Finished, |(_, last)| last)
        } else {
            self.moving = self.files.remove(&path).map(|last| (event.cookie(), last));
            return;
        };
        self.files.insert(path, last);
    }
}

#[expect(unsafe_code, reason = "Tokio cannot check that a descriptor stays open")]
fn open_inotify() -> io::Result<AsyncFd<OwnedFd>> {
    let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    // SAFETY: the `AsyncFd` owns the descriptor, so that stays open and the same for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(inotify, Interest::READABLE) }?)
}

/// Takes a read lease and gives it back. That fails with `WouldBlock` while any process has the file open for writing.
#[expect(unsafe_code, reason = "no safe library has leases")]
fn try_lease(file: &File) -> io::Result<()> {
    for kind in [libc::F_RDLCK, libc::F_UNLCK] {
        // SAFETY: the descriptor is open while `file` is borrowed, and this command takes an integer, not a pointer.
        if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) } == -1 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
