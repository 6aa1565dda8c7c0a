package scheduler

// The policy's parameters. docs/benchmarks.md says which logs they were chosen
// on, and how to measure a change.

// Predictions blend logarithms of run times, and these are the weights.
const (
	latestRunWeight = 0.4  // against those before it
	ownerWeight     = 0.55 // all of the owner's jobs, against a kind that is not steady
	// History counts this much against a time limit, by how much it says.
	steadyWeight  = 0.9
	kindWeight    = 0.3
	strangeWeight = 0.15
	// againstEstimate is what a steady history counts against an estimate.
	againstEstimate = 0.8
	// An attempt that has overrun is thought to go on for this part of its age.
	sureOverrun   = 0.3
	unsureOverrun = 1.0
)

// A score is the logarithm of the wait, less these multiples of others.
const (
	headStart   = 300.0 // seconds of waiting that every task starts with
	runWeight   = 1.7
	limitWeight = 0.6
	widthWeight = 0.1
	heldWeight  = 4.0 // of the owner's part of all CPUs, with no logarithm
	greedWeight = 2.0
	mixingBonus = 4.0 // added for a backlog that is bound by bandwidth
	// A backlog is scored as a task of backlogRun. Jobs that were submitted one by
	// one make a backlog if they are so many, and would fill the site for so long.
	backlogRun  = 4.0 * hour
	backlogJobs = 16
	backlogWork = 6.0 * hour
)

// A lane is overdue after patience plus a part of the time that the queue would
// take, and late after a part of that.
const (
	basePatience  = 72.0 * hour
	queuePatience = 0.6
	lateAfter     = 0.78
	// mostShares is how many fair shares a user may hold, and still be overdue.
	mostShares = 2.0
)

// A room is held for a divided task once that has waited holdAfter times its run.
// Others pass it if this part of their predictions fits, since most end early.
const (
	holdAfter  = 5.0
	passingRun = 0.55
)

// A task waits or moves only to end within this part of the time that it would take otherwise.
const (
	worthAHost    = 0.95
	worthAContest = 0.5 // for a room, or a host that other users may get first
	worthAMove    = 0.9
)

// heldPart is one in how many hosts may be held for blocked tasks, besides the first.
const heldPart = 8
