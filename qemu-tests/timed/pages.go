package timed

// Pages are the dashboard's addresses after #/. $WAITING is a job, and $TEACHER the token of a teacher of lab-1.
func Pages() []string {
	return []string{
		"rooms", "teacher?room=lab-1&token=$TEACHER", "node?name=pc-1", "jobs", "jobs?search=nothing", "job?id=$WAITING", "submit", "week", "night", "health",
	}
}
