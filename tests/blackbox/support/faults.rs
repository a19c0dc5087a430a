//! Switches for the faults in `faults.c`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::Site;

pub struct Faults(PathBuf);

impl Faults {
    /// Preloads the library into everything that the site runs from now on.
    pub fn install(site: &mut Site) -> Self {
        let (folder, library) = (site.path("faults"), site.path("faults.so"));
        site.write("faults/syncs", "");
        site.write("faults.c", include_str!("faults.c"));
        let mut compiler = Command::new("cc");
        assert!(
            compiler
                .args(["-shared", "-fPIC", "-o"])
                .arg(&library)
                .arg(site.path("faults.c"))
                .status()
                .unwrap()
                .success()
        );
        site.set_env("LD_PRELOAD", library.to_str().unwrap());
        site.set_env("FAULTS", folder.to_str().unwrap());
        Self(folder)
    }

    pub fn on(&self, fault: &str) {
        fs::write(self.0.join(fault), "").unwrap();
    }

    pub fn off(&self, fault: &str) {
        fs::remove_file(self.0.join(fault)).unwrap();
    }

    /// How many syncs have begun.
    pub fn syncs(&self) -> u64 {
        fs::metadata(self.0.join("syncs")).unwrap().len()
    }
}
