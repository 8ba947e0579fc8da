//! Decides what is wrong in containerd's configuration, and edits those keys alone.

use std::{fmt, fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::Value as Json;
use toml_edit::{DocumentMut, Item, Table, TableLike, value};
use windlass_shared::finding::{Code, Finding};

pub const CONFIG: &str = "/etc/containerd/config.toml";
pub const CNI_BIN_DIR: &str = "/opt/cni/bin";
pub const CNI_CONF_DIR: &str = "/etc/cni/net.d";
pub const CNI_PLUGINS: [&str; 4] = ["ptp", "host-local", "portmap", "loopback"];
const RUNC_SHIM: &str = "io.containerd.runc.v2";

pub struct Wanted<'a> {
    pub systemd_cgroup: bool,
    pub sandbox_image: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Repair {
    EnableCri,
    SystemdCgroup { runtime: String, on: bool },
    CniBinDir,
    CniConfDir,
    SandboxImage(String),
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EnableCri => write!(f, "took the CRI plugin out of disabled_plugins"),
            Self::SystemdCgroup { on, .. } => {
                write!(f, "set SystemdCgroup = {on} to match the kubelet's cgroup driver")
            }
            Self::CniBinDir => write!(f, "set the CNI bin_dir to {CNI_BIN_DIR}"),
            Self::CniConfDir => write!(f, "set the CNI conf_dir to {CNI_CONF_DIR}"),
            Self::SandboxImage(image) => write!(f, "set the sandbox image to kubeadm's {image}"),
        }
    }
}

pub fn mode() -> u32 {
    fs::metadata(CONFIG).map_or(0o644, |found| found.permissions().mode() & 0o777)
}

pub fn parse(text: Option<&str>) -> Result<DocumentMut, Finding> {
    text.unwrap_or_default().parse().map_err(|error: toml_edit::TomlError| unusable(error.message()))
}

fn unusable(reason: &str) -> Finding {
    Finding::new(Code::RuntimeBroken, format!("{CONFIG} is not valid: {reason}."))
}

/// `in_force` is what the CRI plugin reports, if it runs; that covers defaults and imported files.
pub fn repairs(file: &DocumentMut, in_force: Option<&Json>, wanted: &Wanted<'_>) -> Vec<Repair> {
    let Some(in_force) = in_force else {
        return disables_cri(file).then_some(Repair::EnableCri).into_iter().collect();
    };
    let mut repairs = Vec::new();

    let name = in_force["containerd"]["defaultRuntimeName"].as_str().unwrap_or_default();
    let runtime = &in_force["containerd"]["runtimes"][name];
    let systemd_cgroup = runtime["options"]["SystemdCgroup"] == true;
    if runtime["runtimeType"] == RUNC_SHIM && systemd_cgroup != wanted.systemd_cgroup {
        repairs.push(Repair::SystemdCgroup { runtime: name.to_owned(), on: wanted.systemd_cgroup });
    }

    // Another folder with the upstream plugins will not do: the policy plugin is linked into this one.
    let cni = &in_force["cni"];
    let mut folders = cni["binDirs"].as_array().into_iter().flatten().chain([&cni["binDir"]]).filter_map(Json::as_str);
    if cni.is_object() && !folders.any(|folder| folder == CNI_BIN_DIR) {
        repairs.push(Repair::CniBinDir);
    }
    if cni["confDir"].as_str().is_some_and(|folder| Path::new(folder) != Path::new(CNI_CONF_DIR)) {
        repairs.push(Repair::CniConfDir);
    }

    let other_image = wanted.sandbox_image.filter(|wanted| sandbox_image(file, in_force) != Some(wanted));
    repairs.extend(other_image.map(|image| Repair::SandboxImage(image.to_owned())));
    repairs
}

/// Absent for containerd 2's default, which it does not report.
pub fn sandbox_image<'a>(file: &'a DocumentMut, in_force: &'a Json) -> Option<&'a str> {
    let in_file = || sandbox_key(file).iter().try_fold(file.as_item(), |item, key| item.get(key))?.as_str();
    in_force["sandboxImage"].as_str().or_else(in_file)
}

/// For a containerd that has never run, so that it need not start twice.
pub fn first_repairs(file: &DocumentMut, wanted: &Wanted<'_>) -> Vec<Repair> {
    let mut all = repairs(file, None, wanted);
    // What other files say shows only once it runs.
    if file.get("imports").and_then(Item::as_array).is_none_or(|imports| imports.is_empty()) {
        all.push(Repair::SystemdCgroup { runtime: "runc".to_owned(), on: wanted.systemd_cgroup });
        all.extend(wanted.sandbox_image.map(|image| Repair::SandboxImage(image.to_owned())));
    }
    all
}

pub fn apply(file: &mut DocumentMut, repairs: &[Repair]) -> Result<(), Finding> {
    for repair in repairs {
        if *repair != Repair::EnableCri {
            declare_version(file);
        }
        let plugin = runtime_plugin(file);
        match repair {
            Repair::EnableCri => {
                if let Some(disabled) = file.get_mut("disabled_plugins").and_then(Item::as_array_mut) {
                    disabled.retain(|plugin| !is_cri(plugin));
                }
            }
            Repair::SystemdCgroup { runtime, on } => {
                let path = ["plugins", plugin, "containerd", "runtimes", runtime, "options"];
                // A runtime's table replaces the built-in one whole.
                table(file, &path[..5])?.entry("runtime_type").or_insert(value(RUNC_SHIM));
                set(table(file, &path)?, "SystemdCgroup", *on);
            }
            Repair::CniBinDir => {
                let cni = table(file, &["plugins", plugin, "cni"])?;
                match cni.get_mut("bin_dirs").and_then(Item::as_array_mut).filter(|folders| !folders.is_empty()) {
                    Some(folders) => folders.push(CNI_BIN_DIR),
                    None => set(cni, "bin_dir", CNI_BIN_DIR),
                }
            }
            Repair::CniConfDir => set(table(file, &["plugins", plugin, "cni"])?, "conf_dir", CNI_CONF_DIR),
            Repair::SandboxImage(image) => {
                let mut path = sandbox_key(file);
                let key = path.pop().unwrap_or_default();
                set(table(file, &path)?, key, image.as_str());
            }
        }
    }
    Ok(())
}

pub fn disables_cri(file: &DocumentMut) -> bool {
    file.get("disabled_plugins").and_then(Item::as_array).is_some_and(|all| all.iter().any(is_cri))
}

fn is_cri(plugin: &toml_edit::Value) -> bool {
    plugin.as_str().is_some_and(|name| name.split('.').any(|part| part == "cri"))
}

pub fn version(file: &DocumentMut) -> i64 {
    file.get("version").and_then(Item::as_integer).unwrap_or(1)
}

/// A file that names no plugin means the same in version 2, which both containerd 1.7 and 2 read.
pub fn declare_version(file: &mut DocumentMut) {
    let is_unused = |key| file.get(key).is_none_or(|item| item.as_array().is_some_and(|all| all.is_empty()));
    if ["version", "plugins", "disabled_plugins", "required_plugins"].into_iter().all(is_unused) {
        file.insert("version", value(2));
    }
}

fn runtime_plugin(file: &DocumentMut) -> &'static str {
    match version(file) {
        ..=1 => "cri",
        2 => "io.containerd.grpc.v1.cri",
        3.. => "io.containerd.cri.v1.runtime",
    }
}

pub fn images_plugin(file: &DocumentMut) -> &'static str {
    if version(file) <= 2 { runtime_plugin(file) } else { "io.containerd.cri.v1.images" }
}

fn sandbox_key(file: &DocumentMut) -> Vec<&'static str> {
    match version(file) {
        ..=2 => vec!["plugins", images_plugin(file), "sandbox_image"],
        3.. => vec!["plugins", images_plugin(file), "pinned_images", "sandbox"],
    }
}

pub fn table<'a>(file: &'a mut DocumentMut, path: &[&str]) -> Result<&'a mut dyn TableLike, Finding> {
    let mut item = file.as_item_mut();
    for key in path {
        let mut missing = Table::new();
        missing.set_implicit(true);
        let missing = if item.is_inline_table() { value(missing.into_inline_table()) } else { Item::Table(missing) };
        let parent = item.as_table_like_mut().ok_or_else(|| not_a_table(path))?;
        item = parent.entry(key).or_insert(missing);
    }
    item.as_table_like_mut().ok_or_else(|| not_a_table(path))
}

fn not_a_table(path: &[&str]) -> Finding {
    unusable(&format!("{} is not a table", path.join(".")))
}

/// Keeps the comments around a key that exists.
pub fn set(table: &mut dyn TableLike, key: &str, new: impl Into<toml_edit::Value>) {
    let mut new = new.into();
    let item = table.entry(key).or_insert(Item::None);
    if let Some(old) = item.as_value() {
        *new.decor_mut() = old.decor().clone();
    }
    *item = Item::Value(new);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const WANTED: Wanted<'_> = Wanted { systemd_cgroup: true, sandbox_image: Some("pause:new") };

    fn in_force(systemd_cgroup: bool, bin_dir: &str, image: Option<&str>) -> Json {
        let runc = json!({"runtimeType": RUNC_SHIM, "options": {"SystemdCgroup": systemd_cgroup}});
        json!({
            "containerd": {"defaultRuntimeName": "runc", "runtimes": {"runc": runc}},
            "cni": {"binDir": bin_dir, "confDir": CNI_CONF_DIR},
            "sandboxImage": image,
        })
    }

    fn repaired(text: &str, in_force: Option<Json>) -> String {
        let mut file = parse(Some(text)).unwrap();
        let repairs = repairs(&file, in_force.as_ref(), &WANTED);
        apply(&mut file, &repairs).unwrap();
        file.to_string()
    }

    #[test]
    fn only_the_wrong_key_changes() {
        let text = "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\"]\n  # ours\n  sandbox_image = \"old\" # why\n  x = 1\n";
        assert_eq!(repaired(text, Some(in_force(true, CNI_BIN_DIR, Some("pause:new")))), text);
        assert_eq!(repaired(text, Some(in_force(true, CNI_BIN_DIR, Some("old")))), text.replace("old", "pause:new"));
    }

    #[test]
    fn dockers_file_gets_its_cri_and_then_a_version() {
        let enabled = repaired("disabled_plugins = [\"cri\"]\n", None);
        assert_eq!(enabled, "disabled_plugins = []\n");
        let file = parse(Some(&repaired(&enabled, Some(in_force(false, "/usr/lib/cni", None))))).unwrap();
        let cri = &file["plugins"]["io.containerd.grpc.v1.cri"];
        let runc = &cri["containerd"]["runtimes"]["runc"];
        assert_eq!(version(&file), 2);
        assert_eq!(cri["cni"]["bin_dir"].as_str(), Some(CNI_BIN_DIR));
        assert_eq!(runc["runtime_type"].as_str(), Some(RUNC_SHIM));
        assert_eq!(runc["options"]["SystemdCgroup"].as_bool(), Some(true));
    }

    #[test]
    fn version_3_has_its_own_keys_and_is_repaired_once() {
        let text = "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\ncni = {bin_dirs = ['/x']}\n";
        let once = repaired(text, Some(in_force(true, "", None)));
        assert!(once.contains("['/x', \"/opt/cni/bin\"]"), "{once}");
        assert!(once.contains("images\".pinned_images]\nsandbox = \"pause:new\""), "{once}");
        let settled = in_force(true, CNI_BIN_DIR, None);
        assert_eq!(repairs(&parse(Some(&once)).unwrap(), Some(&settled), &WANTED), []);
    }
}
