//! `validate` for a drop folder. It takes no file and leaves none behind. Nor does it try the folder's lock, which
//! could fail a listener that starts at that moment.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::fs::Access;
use tokio::sync::oneshot;
use tokio::time::timeout;
use towline_connector::{Failure, FailureKind, Trace, Validation};

use super::folder::SUBFOLDERS;

const STAGE_LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn validate(folder: &Path) -> Validation {
    let mut trace = Trace::for_validation();
    let attempt = async {
        run_stage(&mut trace, "list", folder, list).await?;
        run_stage(&mut trace, "write", folder, write).await
    };
    let result = attempt.await;
    trace.finish(&folder.display().to_string(), result)
}

/// Runs a check on a thread of its own. The runtime would wait at exit for one of its threads that hung on a share.
pub(crate) async fn run_stage(
    trace: &mut Trace,
    stage: &'static str,
    folder: &Path,
    check: impl FnOnce(&Path) -> io::Result<String> + Send + 'static,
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
    let nearest = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(Path::new("/"));
    if !nearest.exists() {
        return Err(io::Error::new(
            io::ErrorKind::NotADirectory,
            format!("{} is a link to nothing", nearest.display()),
        ));
    }
    if nearest != folder {
        rustix::fs::access(nearest, Access::WRITE_OK | Access::EXEC_OK)?;
        return Ok("the folder can be made".into());
    }
    // Only a real write shows what a file server allows. The name is hidden, so no listener takes the file.
    let trial = folder.join(format!(".towline-validate-{}", std::process::id()));
    File::create_new(&trial)?;
    fs::remove_file(&trial)?;
    for own in SUBFOLDERS.map(|name| folder.join(name)).iter().filter(|path| path.is_dir()) {
        rustix::fs::access(own, Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", own.display())))?;
    }
    Ok("a file can be made and removed".into())
}

fn failure(error: io::Error) -> Failure {
    use io::ErrorKind::{NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    let hint = match error.kind() {
        PermissionDenied | ReadOnlyFilesystem => "Towline's user must be able to read and write the folder",
        NotADirectory => "`folder` must name a folder",
        _ => "the disk or the file server is failing",
    };
    Failure::new(FailureKind::Misconfigured, error).hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_usable_folder_passes_and_is_left_as_it_was() {
        let temporary = tempfile::tempdir().unwrap();
        assert!(validate(temporary.path()).await.ok);
        assert!(validate(&temporary.path().join("not/yet")).await.ok);
        assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn a_link_to_nothing_fails() {
        let temporary = tempfile::tempdir().unwrap();
        let link = temporary.path().join("share");
        std::os::unix::fs::symlink("missing", &link).unwrap();
        for folder in [link.clone(), link.join("drop")] {
            assert!(validate(&folder).await.stages[1].detail.ends_with("share is a link to nothing"));
        }
    }

    #[tokio::test]
    async fn a_file_in_place_of_the_folder_fails() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let validation = validate(file.path()).await;
        assert_eq!((validation.ok, validation.stages[0].stage.as_str()), (false, "list"));
    }
}
