//! TLS against a real server, with certificates that the `openssl` command makes.

use std::fs;
use std::process::Command;

use futures::executor::block_on;
use tempfile::TempDir;
use throttlex_redis::{RedisStore, RedisStoreBuilder};
use throttlex_test_support::{Port, Redis};

/// An authority `ca`, and certificates `server` for 127.0.0.1 and `client` that it has signed.
fn certificates() -> TempDir {
    let folder = TempDir::new().unwrap();
    let script = "
        set -e
        key='-newkey rsa:2048 -nodes -sha256'
        openssl req -x509 $key -keyout ca.key -out ca.crt -subj /CN=ca -days 2
        echo subjectAltName=IP:127.0.0.1 > names
        for name in server client; do
            openssl req $key -keyout $name.key -out $name.csr -subj /CN=$name
            openssl x509 -req -sha256 -in $name.csr -CA ca.crt -CAkey ca.key -CAcreateserial -extfile names -out $name.crt
        done";
    let output = Command::new("sh").args(["-c", script]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    folder
}

fn refusal(builder: RedisStoreBuilder) -> String {
    block_on(builder.connect()).unwrap_err().to_string()
}

#[test]
fn both_sides_check_certificates() {
    let (folder, port) = (certificates(), Port::free());
    let (path, port) = (folder.path().display(), port.number());
    let pem = |name| fs::read(folder.path().join(name)).unwrap();
    let redis = Redis::with(&format!(
        "tls-port {port}\ntls-cert-file {path}/server.crt\ntls-key-file {path}/server.key\ntls-ca-cert-file {path}/ca.crt"
    ));
    let stranger = RedisStore::builder(format!("rediss://127.0.0.1:{port}"));
    let client = stranger.clone().tls_identity(pem("client.crt"), pem("client.key"));

    let store = block_on(client.clone().tls_roots(pem("ca.crt")).connect()).unwrap();
    redis.run::<()>(&["SET", "throttlex:1:a:b:{c}", ""]);
    assert_eq!(block_on(store.clear()).unwrap(), 1);

    assert!(refusal(client.clone()).contains("UnknownIssuer"));
    refusal(stranger.tls_roots(pem("ca.crt")));
    assert!(refusal(client.tls_roots("ca.crt")).contains("no PEM certificate"));
    assert!(refusal(RedisStore::builder(redis.url()).tls_roots(pem("ca.crt"))).contains("rediss"));
}
