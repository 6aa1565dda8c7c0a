package job

// Events is a set of things that happen to a job. An array begins and ends once.
type Events uint8

// The events.
const (
	Begins Events = 1 << iota
	Completes
	Fails // any other end
	Ends  = Completes | Fails
)

// Notify says who is told of which events.
type Notify struct {
	On      Events   `cbor:"1,keyasint"`
	Mail    []string `cbor:"2,keyasint,omitempty"`
	Webhook string   `cbor:"3,keyasint,omitempty"`
}
