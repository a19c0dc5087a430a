//! `validate` for a drop folder. It takes no file and leaves none behind.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::fs::Access;
use tokio::sync::oneshot;
use tokio::time::timeout;
use towline_connector::{Failure, FailureKind, Trace, Validation};

const STAGE_LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn validate(folder: &Path, is_running: bool) -> Validation {
    let mut trace = Trace::for_validation();
    let attempt = async {
        run_stage(&mut trace, "list", folder, list).await?;
        run_stage(&mut trace, "write", folder, write).await?;
        if !is_running {
            run_stage(&mut trace, "lock", folder, check_unlocked).await?;
        }
        Ok(())
    };
    let result = attempt.await;
    trace.finish(&folder.display().to_string(), result)
}

/// Runs a check on a thread of its own. The runtime would wait at exit for one of its threads that hung on a share.
async fn run_stage(
    trace: &mut Trace,
    stage: &'static str,
    folder: &Path,
    check: fn(&Path) -> io::Result<String>,
) -> Result<(), Failure> {
    trace.begin(stage);
    let (sender, receiver) = oneshot::channel();
    let folder = folder.to_owned();
    std::thread::Builder::new().spawn(move || sender.send(check(&folder))).map_err(failure)?;
    let Ok(Ok(checked)) = timeout(STAGE_LIMIT, receiver).await else {
        let failure = Failure::new(FailureKind::LinkDown, format!("no answer within {STAGE_LIMIT:?}"));
        return Err(failure.hint("the disk or the file server is hung"));
    };
    trace.pass(checked.map_err(failure)?);
    Ok(())
}

fn list(folder: &Path) -> io::Result<String> {
    match fs::read_dir(folder) {
        Ok(mut entries) => entries.next().transpose().map(|_| "the folder can be listed".into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok("the folder does not exist yet".into()),
        Err(error) => Err(error),
    }
}

fn write(folder: &Path) -> io::Result<String> {
    let folder = std::path::absolute(folder)?;
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("/"));
    if nearest != folder {
        rustix::fs::access(nearest, Access::WRITE_OK | Access::EXEC_OK)?;
        return Ok("the folder can be made".into());
    }
    // Only a real write shows what a file server allows. The name is hidden, so no listener takes the file.
    let trial = folder.join(format!(".towline-validate-{}", std::process::id()));
    File::create_new(&trial)?;
    fs::remove_file(&trial)?;
    Ok("a file can be made and removed".into())
}

fn check_unlocked(folder: &Path) -> io::Result<String> {
    let working = folder.join(".working");
    // Opening anything but a folder could block, as it does on a pipe.
    if working.is_dir() && matches!(File::open(working)?.try_lock_shared(), Err(TryLockError::WouldBlock)) {
        return Err(io::Error::new(io::ErrorKind::WouldBlock, "another listener has it"));
    }
    Ok("no other listener has it".into())
}

fn failure(error: io::Error) -> Failure {
    use io::ErrorKind::{NotADirectory, PermissionDenied, ReadOnlyFilesystem, WouldBlock};
    let hint = match error.kind() {
        PermissionDenied | ReadOnlyFilesystem => "Towline's user must be able to read and write the folder",
        NotADirectory => "`folder` must name a folder",
        WouldBlock => "each listener needs a folder of its own",
        _ => "the disk or the file server is failing",
    };
    Failure::new(FailureKind::Misconfigured, error).hint(hint)
}

#[cfg(test)]
mod tests {
    use super::super::folder::Folder;
    use super::*;

    #[tokio::test]
    async fn a_usable_folder_passes_and_is_left_as_it_was() {
        let temporary = tempfile::tempdir().unwrap();
        assert!(validate(temporary.path(), false).await.ok);
        assert!(validate(&temporary.path().join("not/yet"), false).await.ok);
        assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn a_file_in_place_of_the_folder_fails() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let validation = validate(file.path(), false).await;
        assert_eq!((validation.ok, validation.stages[0].stage.as_str()), (false, "list"));
    }

    #[tokio::test]
    async fn a_locked_folder_passes_only_for_the_listener_that_is_running() {
        let temporary = tempfile::tempdir().unwrap();
        let _lock = Folder { path: temporary.path().into() }.lock("id").unwrap();
        assert!(validate(temporary.path(), true).await.ok);
        assert!(!validate(temporary.path(), false).await.ok);
    }
}
