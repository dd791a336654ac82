//! The only ways in which tuning touches a host: it writes files and runs commands.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fmt};

use super::probe::root::Root;

/// Why something could not be read or changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostError {
    /// This driver or kernel does not have it. That is no fault.
    Unsupported(String),
    /// Reading or changing it should have worked, and did not.
    Failed(String),
}

impl HostError {
    pub(super) fn from_io(path: &str, error: &io::Error) -> Self {
        match (error.kind(), error.raw_os_error()) {
            (ErrorKind::NotFound, _) => Self::Unsupported(format!("this kernel has no {path}")),
            // EIO is the answer for an interrupt whose affinity the kernel manages.
            (_, Some(libc::EOPNOTSUPP | libc::EIO))
                if path.starts_with("/proc/") || path.starts_with("/sys/") =>
            {
                Self::Unsupported(format!("the kernel does not let {path} be used"))
            }
            (ErrorKind::PermissionDenied, _) => {
                Self::Failed(format!("{path}: {error}; this needs root on the host itself"))
            }
            _ => Self::Failed(format!("{path}: {error}")),
        }
    }
}

impl fmt::Display for HostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unsupported(why) | Self::Failed(why)) = self;
        f.write_str(why)
    }
}

/// A host that can be changed. Tests put a simulated driver and failures behind it.
pub trait Machine {
    /// Its files.
    fn root(&self) -> &Root;

    /// Whether commands reach it. They do not reach a folder that stands in for a host.
    fn runs_commands(&self) -> bool;

    /// Runs a program with arguments, and returns what it printed.
    ///
    /// # Errors
    ///
    /// The program is missing or failed, or the driver lacks the operation.
    fn run(&self, command: &[&str]) -> Result<String, HostError>;

    /// Writes a value to a file of the kernel's.
    ///
    /// # Errors
    ///
    /// The file is missing, or the kernel refused the value.
    fn write(&self, path: &str, value: &str) -> Result<(), HostError> {
        let open = |path| OpenOptions::new().write(true).truncate(true).open(path);
        let file = self.root().confined(path).and_then(open);
        // The kernel takes each write as a whole value, so there must be just one.
        file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()))
            .map_err(|error| HostError::from_io(path, &error))
    }

    /// Replaces an ordinary file, durably and all at once, or with `None` removes it.
    ///
    /// # Errors
    ///
    /// The file system refused.
    fn replace(&self, path: &str, text: Option<&str>) -> Result<(), HostError> {
        self.root()
            .confined(path)
            .and_then(|path| replace(&path, text))
            .map_err(|error| HostError::Failed(HostError::from_io(path, &error).to_string()))
    }
}

fn replace(path: &Path, text: Option<&str>) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    let temporary = path.with_extension("draft");
    let remove = |path| match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    };
    remove(temporary.as_path())?;
    match text {
        Some(text) => {
            fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
            let mut file = fs::File::create_new(&temporary)?;
            // Whatever the umask: `check` and the server read these files without root.
            file.set_permissions(fs::Permissions::from_mode(0o644))?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(&temporary, path)?;
        }
        None if !folder.exists() => return Ok(()),
        None => remove(path)?,
    }
    fs::File::open(folder)?.sync_all()
}

/// The host that this process runs on, or a folder that stands in for one.
#[derive(Debug)]
pub struct System {
    root: Root,
    live: bool,
}

impl System {
    /// The host under `dir`, where no command is run, or with `None` this host.
    pub fn new(dir: Option<&Path>) -> Self {
        Self { root: Root::new(dir.unwrap_or(Path::new("/"))), live: dir.is_none() }
    }
}

impl Machine for System {
    fn root(&self) -> &Root {
        &self.root
    }

    fn runs_commands(&self) -> bool {
        self.live
    }

    fn run(&self, command: &[&str]) -> Result<String, HostError> {
        let program = command[0];
        if !self.live {
            return Err(HostError::Unsupported(format!("{program} is not run under --root")));
        }
        // An ordinary user's PATH lacks the sbin folders, though reading needs no privilege.
        let mut path =
            env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or("/usr/bin".into());
        path.push(":/usr/sbin:/sbin");
        let output = Command::new(program)
            .args(&command[1..])
            .env("PATH", path)
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .output()
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => not_installed(program),
                _ => HostError::Failed(format!("cannot run {program}: {error}")),
            })?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        // ethtool's ioctl code exits with 80 or 1 when it was asked for what is already so.
        if output.status.success() || complaint.contains("parameters changed, aborting") {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let complaint = complaint.lines().collect::<Vec<_>>().join("; ");
        let command = command.join(" ");
        let lacks = ["not supported", "unsupported parameter", "no stats available"];
        Err(if lacks.iter().any(|words| complaint.contains(words)) {
            HostError::Unsupported(format!("`{command}` is not supported here"))
        } else {
            HostError::Failed(format!("`{command}` ended with {}: {complaint}", output.status))
        })
    }
}

fn not_installed(program: &str) -> HostError {
    match program {
        "ethtool" => HostError::Failed("ethtool is not installed; install the package".to_owned()),
        "ip" | "tc" => HostError::Failed(format!(
            "{program} is not installed; install iproute2 (with dnf: iproute and iproute-tc)"
        )),
        _ => HostError::Unsupported(format!("{program} is not installed")),
    }
}
