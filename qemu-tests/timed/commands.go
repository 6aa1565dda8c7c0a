// Package timed lists how the benchmark uses every command, API call and page.
// A test beside the commands fails when one is left out.
//
// Lines are for bash, as root in the site that site.sh has filled. $SIZE is 1 at a
// usual site and 10 at a large one, and that file explains the other names.
package timed

import _ "embed" // for the scripts

var (
	// Site fills a head that has its nodes, and leaves the cases' inputs in the working directory.
	//go:embed site.sh
	Site string
	// Functions are what the cases can call.
	//go:embed functions.sh
	Functions string
)

// Case is one use. Only its Line is timed.
type Case struct {
	Name                string
	Before, Line, After string
	Once                bool   // it is slow, or cannot be repeated
	EndsTheSite         bool   // so it comes after all that do not
	Section             string // another section times it, since it downloads
}

// Commands has Slurm's names too.
func Commands() []Case {
	return []Case{
		{Name: "agent", Before: "token=$(nightgrid node token)", Line: `nightgrid agent --join $token --name extra$n --cpus 1 --no-limits & await "nightgrid node log extra$n | grep ready"`, After: "stop; nightgrid node forget extra$n"},
		{Name: "cancel", Before: "job=$(held)", Line: "nightgrid cancel $job"},
		{Name: "completion", Line: "nightgrid __complete node drain ''"},
		{Name: "dashboard", Line: "nightgrid dashboard"},
		{Name: "demo", Section: "demo"},
		{Name: "doctor", Line: "nightgrid doctor || test $? = 1", Once: true},
		{Name: "head backup", Line: "nightgrid head backup head.backup"},
		{Name: "head list", Line: "nightgrid head list"},
		{Name: "head promote", Before: "lose_majority", Line: "nightgrid head promote --yes", Once: true, EndsTheSite: true},
		{Name: "head remove", Before: "join_head", Line: "nightgrid head remove second", After: "stop", Once: true},
		{Name: "head restore", Before: "rm -rf restored", Line: "nightgrid head restore head.backup --yes --state restored --config restored.toml"},
		{Name: "head token", Line: "nightgrid head token"},
		{Name: "hold", Before: "job=$(held); nightgrid release $job", Line: "nightgrid hold $job", After: "nightgrid cancel $job"},
		{Name: "image add", Line: "nightgrid image add tree tree", After: "nightgrid image remove tree"},
		{Name: "image list", Line: "nightgrid image list"},
		{Name: "image remove", Before: "nightgrid image add tree tree", Line: "nightgrid image remove tree"},
		{Name: "image rollback", Line: "nightgrid image rollback school"},
		{Name: "init", Line: "nightgrid init --config new.toml --interface classroom --zone UTC --hours 'Mon-Fri 8-18'", Once: true},
		{Name: "job", Line: "nightgrid job $WAITING"},
		{Name: "jobs", Line: "nightgrid jobs"},
		{Name: "jobs --all", Line: "nightgrid jobs --all"},
		{Name: "kit export", Line: "nightgrid kit export exported.kit", Once: true},
		{Name: "kit fetch", Section: "demo"},
		{Name: "kit import", Line: "NIGHTGRID_CACHE=cache nightgrid kit import exported.kit", Once: true},
		{Name: "kit sd", Line: "nightgrid kit sd card.img"},
		{Name: "login", Before: "nightgrid token add login$n > token", Line: "nightgrid login < token"},
		{Name: "logout", Before: "nightgrid login < token", Line: "nightgrid logout"},
		{Name: "logs", Line: "nightgrid logs $TALKATIVE"},
		{Name: "node approve", Line: "nightgrid node approve 02:01:00:00:00:0$n"},
		{Name: "node drain", Line: "nightgrid node drain pc-1", After: "nightgrid node resume pc-1"},
		{Name: "node forget", Line: "nightgrid node forget 02:01:00:00:00:0$n"},
		{Name: "node import", Before: "inventory 1$n > inventory.csv", Line: "nightgrid node import inventory.csv", After: "nightgrid node forget $(cut -d, -f1 inventory.csv)"},
		{Name: "node log", Line: "nightgrid node log node"},
		{Name: "node resume", Before: "nightgrid node drain pc-1", Line: "nightgrid node resume pc-1"},
		{Name: "node token", Line: "nightgrid node token"},
		{Name: "node wake", Line: "nightgrid node wake sleeper"},
		{Name: "nodes", Line: "nightgrid nodes"},
		{Name: "release", Before: "job=$(held)", Line: "nightgrid release $job", After: "nightgrid cancel $job"},
		{Name: "retry", Before: "job=$(held); nightgrid cancel $job", Line: "nightgrid retry $job", After: "nightgrid cancel $job"},
		{Name: "room confirm-clock", Line: "nightgrid room confirm-clock"},
		{Name: "room plan", Line: "nightgrid room plan --calendar lessons.csv --location lab-1 --zone UTC"},
		{Name: "room set", Line: "nightgrid room set empty desktop --for 1h", After: "nightgrid room set empty auto"},
		{Name: "rooms", Line: "nightgrid rooms"},
		{Name: "run", Line: "nightgrid run --room spare true"},
		{Name: "serve", Line: `nightgrid serve --state restored --config /dev/null --listen 127.0.0.1:7172 & await "nightgrid job $WAITING --state restored"`, After: "stop"},
		{Name: "shell", Line: "nightgrid shell $RUNNING true"},
		{Name: "simulate", Line: "nightgrid simulate log.swf"},
		{Name: "submit", Line: "nightgrid submit --room lab-1 true"},
		{Name: "token add", Line: "nightgrid token add timed$n"},
		{Name: "token list", Line: "nightgrid token list"},
		{Name: "token revoke", Line: "nightgrid token revoke timed$n"},
		{Name: "usage", Line: "nightgrid usage"},
		{Name: "wait", Line: "nightgrid wait $TALKATIVE"},
		{Name: "why", Line: "nightgrid why $WAITING"},

		{Name: "qdel", Before: "job=$(held)", Line: "qdel $job"},
		{Name: "qstat", Line: "qstat"},
		{Name: "qsub", Line: "qsub -q lab-1 script"},
		{Name: "sacct", Line: "sacct"},
		{Name: "sacctmgr", Line: "sacctmgr show account"},
		{Name: "salloc", Line: "salloc -p spare true"},
		{Name: "sbatch", Line: "sbatch -p lab-1 script"},
		{Name: "scancel", Before: "job=$(held)", Line: "scancel $job"},
		{Name: "scontrol", Line: "scontrol show job $WAITING"},
		{Name: "sinfo", Line: "sinfo"},
		{Name: "squeue", Line: "squeue"},
		{Name: "srun", Line: "srun -p spare true"},
	}
}
