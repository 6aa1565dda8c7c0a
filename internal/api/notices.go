package api

// JobEvent is something that happens to a job. An array begins and ends once.
type JobEvent string

// The events.
const (
	Begins JobEvent = "begin"
	Ends   JobEvent = "end"
	Fails  JobEvent = "fail" // any end but completed
)

// Notify says who is told of which events, or by default of the end.
type Notify struct {
	On []JobEvent `json:"on,omitempty"`
	// Mail is addresses, names at the site's domain, or "" for the job's owner.
	Mail    []string `json:"mail,omitempty"`
	Webhook string   `json:"webhook,omitempty"`
	// IfPossible has a site with no mail server give a note, and not a refusal.
	IfPossible bool `json:"if_possible,omitempty"`
}
