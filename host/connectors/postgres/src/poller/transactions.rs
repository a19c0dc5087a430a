//! Waits for the transactions that could still commit a row behind a cursor.
//!
//! A row gets its number or its time before its transaction commits. So once every transaction that was open when some
//! value was seen has ended, no row up to that value is still to come. Any user can read `pg_locks`.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use towline_connector::{Concern, Failure, SourceContext};

use super::session::Session;

/// A transaction that has drawn a number holds a lock on the sequence. Vacuum locks only indexes in these modes.
const WRITERS: &str = "select distinct virtualtransaction || ' ' || coalesce('of process ' || pid, 'prepared') \
    from pg_locks join pg_class on oid = relation where relkind in ('r', 'p', 'f', 'S') \
    and mode in ('RowExclusiveLock', 'AccessExclusiveLock') \
    and database = (select oid from pg_database where datname = current_database())";
/// `now()` is the time at which a transaction began, so one that has written nothing yet counts too.
const ALL: &str = "select virtualtransaction || ' of process ' || pid from pg_locks join pg_stat_activity using (pid) \
    where locktype = 'virtualxid' and granted and datname = current_database() and usesysid is not null \
    and pid <> pg_backend_pid()";
const PREPARED: &str =
    "select 'prepared as ' || gid from pg_prepared_xacts where database = current_database()";

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A longer wait is a problem.
const LONG_WAIT: Duration = Duration::from_secs(10);

pub(super) async fn wait_for_open(
    session: &Session,
    is_time: bool,
    context: &SourceContext,
) -> Result<(), Failure> {
    // A transaction that is prepared for a two-phase commit goes on under another name.
    for list in [if is_time { ALL } else { WRITERS }, PREPARED] {
        let began = Instant::now();
        let mut pause = FIRST_PAUSE;
        let mut open = session.texts(list, &[]).await?;
        while let Some(first) = open.first() {
            if began.elapsed() > LONG_WAIT {
                let problem = format!(
                    "new rows wait for the open transaction {first}, which could commit earlier ones"
                );
                context.set_problem(Concern::Silence, Some(&problem));
            }
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
            let still_open = session.texts(list, &[]).await?;
            open.retain(|each| still_open.contains(each));
        }
    }
    context.set_problem(Concern::Silence, None);
    Ok(())
}
