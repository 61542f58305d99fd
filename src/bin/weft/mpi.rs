//! The MPI libraries, and what each needs to send everything through libfabric.

use std::{
    env,
    ffi::OsStr,
    fmt,
    path::Path,
    process::{Command, Stdio},
};

const LAUNCHERS: [&str; 5] = ["mpirun", "mpiexec", "orterun", "prterun", "oshrun"];
const OPEN_MPI_LIST: &str = "OMPI_MCA_mca_base_env_list";
const OPEN_MPI_INTERNAL_LIST: &str = "OMPI_MCA_mca_base_env_list_internal";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Mpi {
    #[value(name = "openmpi", aliases = ["open-mpi", "ompi"])]
    Open,
    Mpich,
    #[value(aliases = ["intelmpi", "intel-mpi", "impi"])]
    Intel,
}

impl Mpi {
    pub const ALL: [Self; 3] = [Self::Open, Self::Mpich, Self::Intel];

    /// Asks `program` for its version, but only if it is named like an MPI launcher.
    pub fn of_launcher(program: &OsStr) -> Option<Self> {
        let name = Path::new(program).file_name()?.to_str()?;
        LAUNCHERS.contains(&name.split(['.', '-']).next()?).then_some(())?;
        let answer = Command::new(program).arg("--version").stdin(Stdio::null()).output().ok()?;
        Self::from_version(&String::from_utf8_lossy(&answer.stdout))
    }

    fn from_version(text: &str) -> Option<Self> {
        let marks = [
            ("(Open MPI)", Self::Open),
            ("(OpenRTE)", Self::Open),
            ("(PRRTE)", Self::Open),
            ("Intel(R) MPI", Self::Intel),
            ("HYDRA", Self::Mpich),
        ];
        let first_line = text.trim_start().lines().next()?;
        marks.into_iter().find(|(mark, _)| first_line.contains(mark)).map(|(_, mpi)| mpi)
    }

    /// The variables to set. `forwarded` names those of libfabric that remote ranks must get, which
    /// the launchers of MPICH and Intel MPI pass on unasked.
    pub fn variables(self, forwarded: &[&str]) -> Vec<(&'static str, String)> {
        // Open MPI 4 refuses its public list beside a user's `-x` or its internal list.
        let own_list = env::var(OPEN_MPI_LIST).ok();
        let list = if own_list.is_some() { OPEN_MPI_LIST } else { OPEN_MPI_INTERNAL_LIST };
        let entries = own_list.as_deref().into_iter().chain(forwarded.iter().copied());
        let forwarded = entries.collect::<Vec<_>>().join(";");
        let variables: &[_] = match self {
            Self::Open => &[
                ("OMPI_MCA_pml", "cm"),
                ("OMPI_MCA_mtl", "ofi"),
                ("OMPI_MCA_btl", "self,ofi"),
                // Only `sm` has MPI_Win_allocate_shared.
                ("OMPI_MCA_osc", "rdma,sm"),
                ("OMPI_MCA_osc_rdma_btls", "ofi"),
                (list, &forwarded),
                // For Open MPI 5.
                ("PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*,FI_*"),
            ],
            Self::Mpich => &[("MPIR_CVAR_CH4_NETMOD", "ofi"), ("MPIR_CVAR_NOLOCAL", "1")],
            // A site's I_MPI_OFI_PROVIDER would override FI_PROVIDER.
            Self::Intel => &[("I_MPI_FABRICS", "ofi"), ("I_MPI_OFI_PROVIDER", "weft")],
        };
        variables.iter().map(|&(name, value)| (name, value.to_owned())).collect()
    }
}

impl fmt::Display for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Open => "Open MPI",
            Self::Mpich => "MPICH",
            Self::Intel => "Intel MPI",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_line_names_the_mpi() {
        let hydra = "HYDRA build details:\n    CC: icx (Intel(R) MPI wrapper)\n";
        assert_eq!(Mpi::from_version(hydra), Some(Mpi::Mpich));
        assert_eq!(Mpi::from_version("mpiexec.openmpi (OpenRTE) 4.1.4\n"), Some(Mpi::Open));
        assert_eq!(Mpi::from_version("slurm 22.05.8\n"), None);
    }
}
