//! What the compiler says to code that takes one kind of handler or middleware for the other.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// The build of the library that cargo has made last, which lies beside this test.
fn library() -> PathBuf {
    let files = fs::read_dir(env::current_exe().unwrap().parent().unwrap()).unwrap().flatten();
    let builds = files.filter(|file| {
        let name = file.file_name().into_string().unwrap_or_default();
        name.starts_with("libcorelane-") && name.ends_with(".rlib")
    });
    builds.max_by_key(|file| file.metadata().unwrap().modified().unwrap()).unwrap().path()
}

fn errors(call: &str) -> String {
    let (folder, library) = (tempfile::tempdir().unwrap(), library());
    let source = format!(
        "use corelane::*;
        async fn handler(_request: ()) {{}}
        async fn middleware(_request: (), _next: ()) {{}}
        fn main() {{ let _ = Router::new().{call}; }}"
    );
    fs::write(folder.path().join("main.rs"), source).unwrap();
    let output = Command::new(PathBuf::from(env!("CARGO")).with_file_name("rustc"))
        .args(["--edition=2024", "--emit=metadata", "--out-dir"])
        .args([folder.path(), &folder.path().join("main.rs")])
        .arg(format!("--extern=corelane={}", library.display()))
        .arg(format!("-Ldependency={}", library.parent().unwrap().display()))
        // From here the compiler finds the library's source, which it quotes.
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(!output.status.success(), "{call} compiles");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn async_code_in_an_inline_place_is_told_what_to_use() {
    for (call, advice) in [
        ("wrap(async |req, reply, next| next.run(req, reply))", "use `wrap_async`"),
        ("wrap(|req, reply, next| async move { next.run(req, reply) })", "use `wrap_async`"),
        ("wrap(middleware)", "use `wrap_async`"),
        (r#"get("/", handler)"#, "use `get_async`"),
        (r#"get("/", async |req, reply| reply.text(req.path()))"#, "use `get_async`"),
        (r#"get("/", |req, reply| { reply.text(req.path()); })"#, "such as `reply.text(...)`"),
    ] {
        let errors = errors(call);
        let first = errors.split("\nerror").next().unwrap();
        assert!(first.contains(advice), "{call} gives:\n{errors}");
    }
}

#[cfg(feature = "tokio")]
#[test]
fn a_wrong_result_of_async_code_is_told_what_to_return() {
    for (call, advice) in [
        (r#"get_async("/", async |_req| Ok(StatusCode::NO_CONTENT))"#, "response::empty("),
        (r#"get_async("/", async |_req| Ok("hello"))"#, "Ok(response::text("),
        (r#"get_async("/", async |_req| response::text("hello"))"#, "Ok(response::text("),
        (r#"get_async("/", async |_req| Ok(response::json(&7)))"#, "without `Ok`"),
        (r#"get_async("/", async |_req| Err(StatusCode::GONE))"#, "Error::new("),
        (r#"get_async("/", |_req| Ok(response::text("hello")))"#, "`async |req|"),
        (r#"get_async("/", async |_req, reply| reply)"#, "expected to take 1 argument"),
        (r#"get_async("/", middleware)"#, "use `get` and so on"),
        ("wrap_async(async |req, next| next.run(req).await)", "Ok(next.run(req).await)"),
    ] {
        let errors = errors(call);
        let first = errors.split("\nerror").next().unwrap();
        assert!(first.contains(advice), "{call} gives:\n{errors}");
    }
}
