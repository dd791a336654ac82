//! The example against a PostgreSQL of its own, in a temporary folder.

#[allow(unexpected_cfgs, reason = "it asks for features of the main crate")]
#[path = "../../../tests/common/mod.rs"]
mod common;

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use common::{Process, on_both_backends};
use corelane::Backend;
use serde_json::json;
use tempfile::TempDir;

/// It listens only on a Unix socket in its folder.
struct Database {
    folder: TempDir,
    programs: PathBuf,
}

impl Database {
    fn create() -> Self {
        let versions = std::fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed");
        let programs = versions.map(|version| version.unwrap().path().join("bin"));
        let programs = programs.filter(|it| it.join("initdb").exists()).max().unwrap();
        let database = Self { folder: tempfile::tempdir_in("/tmp").unwrap(), programs };
        if database.folder.path().metadata().unwrap().uid() == 0 {
            // PostgreSQL refuses to run as root.
            run(Command::new("chown").arg("postgres:").arg(database.folder.path()));
        }
        run(database.command("initdb").args([
            "--no-sync",
            "-A",
            "trust",
            "-U",
            "test",
            "-E",
            "UTF8",
        ]));
        database
    }

    fn command(&self, program: &str) -> Command {
        let (folder, mut command) = (self.folder.path(), Command::new(self.programs.join(program)));
        let owner = folder.metadata().unwrap();
        command.uid(owner.uid()).gid(owner.gid()).current_dir(folder);
        command.env_clear().env("PGDATA", folder.join("data"));
        command
    }

    fn start(&self) {
        let options = format!("-F -h '' -k {}", self.folder.path().display());
        run(self.command("pg_ctl").args(["start", "--log", "log", "-o", &options]));
    }

    fn stop(&self) {
        run(self.command("pg_ctl").arg("stop"));
    }

    fn service(&self, backend: Backend) -> Command {
        let url = format!(
            "postgres://test@localhost:5432/postgres?host={}",
            self.folder.path().display()
        );
        let mut command = service();
        command.env("DATABASE_URL", url).env("CORELANE_BACKEND", backend.to_string());
        command
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["stop", "--mode", "immediate"]).output();
    }
}

fn service() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_postgres"));
    command.env_clear().env("CORELANE_LISTEN", "127.0.0.1:0").env("CORELANE_WORKERS", "2");
    command
}

#[track_caller]
fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}

#[track_caller]
fn assert_start_fails(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && complaint.contains(cause), "{output:?}");
}

fn request(line: &str, body: &str) -> String {
    format!("{line} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn start_fails_without_a_url() {
    assert_start_fails(&mut service(), "DATABASE_URL");
}

on_both_backends!(
    #[ignore = "needs Debian's postgresql"]
    fn notes_are_created_read_updated_and_deleted(backend: Backend) {
        let database = Database::create();
        database.start();
        let service = Process::start(&mut database.service(backend));
        let mut client = service.connect();

        let text = "Zoë'); DROP TABLE notes; --";
        let created = client.post("/notes", json!({ "text": text }).to_string());
        assert_eq!((created.status, created.header("location")), (201, Some("/notes/1")));
        assert_eq!(client.get("/notes/1").json(), json!({ "id": 1, "text": text }));
        assert_eq!(client.post("/notes", r#"{"text":"two"}"#).status, 201);
        assert_eq!(
            client.send(request("PUT /notes/2", r#"{"text":"new"}"#)).response().status,
            200
        );
        assert_eq!(client.get("/notes?after=1").json(), json!([{ "id": 2, "text": "new" }]));

        for (line, body, status) in [
            ("DELETE /notes/1", "", 204),
            ("DELETE /notes/1", "", 404),
            ("GET /notes/1", "", 404),
            ("PUT /notes/1", r#"{"text":""}"#, 404),
            ("GET /notes/one", "", 400),
            ("POST /notes", "{}", 400),
            ("POST /notes", r#"{"text":"\u0000"}"#, 400),
        ] {
            assert_eq!(client.send(request(line, body)).response().status, status, "{line} {body}");
        }

        // More clients than the pools have connections.
        let mut clients: Vec<_> = (0..40).map(|_| service.connect()).collect();
        clients.iter_mut().for_each(|it| _ = it.send(request("POST /notes", r#"{"text":"x"}"#)));
        clients.iter_mut().for_each(|it| assert_eq!(it.response().status, 201));
        assert_eq!(client.get("/notes").json().as_array().unwrap().len(), 41);
    }

    #[ignore = "needs Debian's postgresql"]
    fn outage_gives_a_503_until_the_database_is_back(backend: Backend) {
        let database = Database::create();
        assert_start_fails(&mut database.service(backend), "cannot reach the database");
        database.start();
        let service = Process::start(&mut database.service(backend));
        let mut client = service.connect();
        assert_eq!(client.post("/notes", r#"{"text":"kept"}"#).status, 201);

        database.stop();
        assert_eq!(client.get("/notes/1").status, 503);
        assert_eq!(client.post("/notes", r#"{"text":"refused"}"#).status, 503);

        database.start();
        assert_eq!(client.get("/notes").json(), json!([{ "id": 1, "text": "kept" }]));
    }
);
