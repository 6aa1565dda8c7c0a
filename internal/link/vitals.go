package link

// Vitals is how a machine has fared since its last heartbeat.
type Vitals struct {
	// CPU and Memory are the shares in use, from 0 to 1.
	CPU      float32 `cbor:"1,keyasint,omitempty" json:"cpu"`
	Memory   float32 `cbor:"2,keyasint,omitempty" json:"memory"`
	Received float32 `cbor:"3,keyasint,omitempty" json:"received_bytes_per_second"`
	Sent     float32 `cbor:"4,keyasint,omitempty" json:"sent_bytes_per_second"`
	Celsius  float32 `cbor:"5,keyasint,omitempty" json:"celsius,omitempty"` // zero: it has no sensor
}
