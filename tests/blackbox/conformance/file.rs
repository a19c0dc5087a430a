//! A folder, as the `file` transport and the `file` listener see it.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::fs::{FlockOperation, flock};
use towline_conformance::{Case, Credentials, FarEnd, Guarantee, POISON, Profile, Route, Settings};

use super::{check_destination, check_source};
use crate::support::*;

/// A share that can go away. It is a link that then leads to a file, so that nothing can make the folder anew.
struct Share(Site);

impl Share {
    fn new() -> Self {
        let share = Self(Site::empty());
        share.0.write("unmounted", "");
        fs::create_dir(share.0.path("mounted")).unwrap();
        share.link_to("unmounted").unwrap();
        share
    }

    fn link_to(&self, target: &str) -> io::Result<()> {
        std::os::unix::fs::symlink(target, self.0.path("link"))?;
        fs::rename(self.0.path("link"), self.0.path("share"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path("share").join(name)
    }
}

fn profile(guarantee: Guarantee) -> Profile {
    Profile::new("file", guarantee, Route::Local)
        .except(&[Case::BadLogin, Case::BadCertificate], "a folder has no login")
        .except(
            &[Case::KillBeforeAcknowledgement],
            "the node acknowledges by a system call of its own, which no relay can hold",
        )
}

struct Archive {
    share: Share,
    lock: Option<File>,
}

impl FarEnd for Archive {
    fn profile(&self) -> Profile {
        let mut profile = profile(Guarantee::AtLeastOnce);
        profile.outage_stage = "destination";
        profile
            .except(
                &[Case::Poison, Case::Oversized],
                "a file takes any payload that the node has accepted for it",
            )
            .except(&[Case::FullFarEnd], "a folder cannot be made full without a file system of its own")
    }

    fn settings(&self, _: Credentials) -> Settings {
        Settings::new(format!("{{file: {{path: '{}'}}}}", self.share.path("out").display()))
    }

    fn start(&mut self) -> io::Result<()> {
        self.share.link_to("mounted")
    }

    fn stop(&mut self) -> io::Result<()> {
        self.share.link_to("unmounted")
    }

    /// The transport waits while a reader has the file locked.
    fn set_frozen(&mut self, is_frozen: bool) -> io::Result<()> {
        if is_frozen {
            flock(self.lock.insert(File::open(self.share.path("out"))?), FlockOperation::LockExclusive)?;
        } else {
            self.lock = None;
        }
        Ok(())
    }

    fn received(&mut self) -> io::Result<Vec<u64>> {
        Ok(numbers(&fs::read_to_string(self.share.path("out"))?))
    }
}

#[test]
fn destination() {
    check_destination(Archive { share: Share::new(), lock: None });
}

struct DropFolder {
    share: Share,
    /// The folder's name, which is new for each case.
    name: String,
    dropped: u64,
}

impl DropFolder {
    fn files(&self, within: &str) -> Vec<PathBuf> {
        let mut files = self.share.0.files(&format!("share/{}/{within}", self.name));
        files.retain(|file| file.is_file());
        files
    }

    fn records_in(&self, within: &str) -> u64 {
        let texts = self.files(within).into_iter().filter_map(|file| fs::read_to_string(file).ok());
        texts.map(|text| text.lines().count() as u64).sum()
    }
}

impl FarEnd for DropFolder {
    fn profile(&self) -> Profile {
        let mut profile = profile(Guarantee::ExactlyOnce);
        profile.outage_stage = "list";
        profile.except(&[Case::Hang], "a folder cannot be made to hang from outside the node")
    }

    fn settings(&self, _: Credentials) -> Settings {
        let folder = self.share.path(&self.name);
        Settings::new(format!("{{file: {{folder: '{}', map: m, settle: 40ms}}}}", folder.display()))
    }

    fn prepare(&mut self, _: &towline_conformance::Site, case: Case) -> io::Result<()> {
        self.name = format!("{case:?}");
        Ok(())
    }

    fn start(&mut self) -> io::Result<()> {
        self.share.link_to("mounted")
    }

    fn stop(&mut self) -> io::Result<()> {
        self.share.link_to("unmounted")
    }

    /// A bad record fails its whole file, so it gets one to itself. The files' times give their order.
    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        fs::create_dir_all(self.share.path(&self.name))?;
        for records in records.chunk_by(|one, next| one != POISON && next != POISON) {
            self.dropped += 1;
            let unfinished = self.share.path("unfinished");
            fs::write(&unfinished, records.join("\n") + "\n")?;
            File::open(&unfinished)?
                .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(self.dropped))?;
            fs::rename(unfinished, self.share.path(&format!("{}/{}.jsonl", self.name, self.dropped)))?;
        }
        Ok(())
    }

    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        // A file only moves on, so one that is missed in the first place is found in the second or is done.
        let mut count = self.records_in("");
        for claim in self.share.0.files(&format!("share/{}/.working", self.name)) {
            count += self.records_in(&format!(".working/{}", claim.file_name().unwrap().display()));
        }
        Ok(Some(count))
    }

    fn rejected(&mut self) -> io::Result<u64> {
        let is_reason = |file: &&PathBuf| file.extension().is_some_and(|end| end == "reason");
        Ok(self.files("failed").iter().filter(is_reason).count() as u64)
    }
}

#[test]
fn listener() {
    check_source(DropFolder { share: Share::new(), name: String::new(), dropped: 0 });
}
