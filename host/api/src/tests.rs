//! Calls a node with no connectors, in this process and over its socket.

use std::io::Read;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;

use towline_connector::queues::{Browse, Put};
use towline_connector::{Registry, RejectionKind};
use towline_mapping_log::logs::read_audit;
use towline_node::{Node, Project};

use crate::{Api, Client, ClientError, SocketOwner};

async fn start_node(folder: &Path) -> Arc<Node> {
    let path = folder.join("towline.yaml");
    std::fs::write(&path, "console: {enabled: false}\nqueues: {PARTS: {local: {}}}\n").unwrap();
    let project = Project::open(&path, &Registry::default()).unwrap();
    let node = Api::default().add_to(Node::builder(project)).open().unwrap();
    node.serve().await.unwrap();
    node
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_has_the_same_effect_over_the_socket_as_in_process() {
    let folder = tempfile::tempdir().unwrap();
    let node = start_node(folder.path()).await;
    let data_dir = &node.project().data_dir;
    let remote = Client::connect(data_dir, SocketOwner::Node).await.unwrap().unwrap();
    for mut client in [remote, Client::in_process(node.clone(), "test")] {
        // This is large enough to cross the socket in several pieces.
        let payload = "a&b=c ü/%".repeat(100_000);
        client.put("PARTS", Put::default(), payload.clone()).await.unwrap();
        let filter = Browse { grep: Some("&b=c ü/%".into()), ..Browse::default() };
        let page = client.browse("PARTS", filter.clone()).await.unwrap();
        assert_eq!(page.messages[0].bytes(), payload.as_bytes());
        assert_eq!(client.purge("PARTS", filter, None).await.unwrap(), 1);
        for name in ["a/../b?c", ""] {
            let answer = client.browse(name, Browse::default()).await;
            assert!(
                matches!(answer, Err(ClientError::Rejected(rejection)) if rejection.kind == RejectionKind::Unknown)
            );
        }
    }
    let callers = Vec::from_iter(read_audit(data_dir).unwrap().into_iter().map(|record| record.by));
    assert!(
        matches!(&callers[..], [first, second] if first.starts_with("command, user ") && second == "test")
    );
    node.shut_down().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_has_stopped_is_not_taken_for_another_version() {
    let folder = tempfile::tempdir().unwrap();
    let node = start_node(folder.path()).await;
    let mut client = Client::connect(&node.project().data_dir, SocketOwner::Node).await.unwrap().unwrap();
    node.shut_down().await;
    assert!(matches!(client.status().await, Err(ClientError::NoAnswer(_))));
}

#[tokio::test]
async fn a_node_that_hangs_up_on_every_request_is_of_another_version() {
    let folder = tempfile::tempdir().unwrap();
    let listener = UnixListener::bind(folder.path().join("admin.sock")).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().take(3) {
            _ = stream.unwrap().read_exact(&mut [0; 4]);
        }
    });
    let mut client = Client::connect(folder.path(), SocketOwner::Node).await.unwrap().unwrap();
    assert!(matches!(client.status().await, Err(ClientError::OtherVersion)));
}

#[test]
fn the_description_has_no_call_that_only_the_socket_serves() {
    let paths = &Api::default().openapi()["paths"];
    assert!(paths["/api/status"]["get"].is_object() && paths["/api/console"].is_null());
}
