package model

// Verification is the result of checking one recording on every member.
type Verification struct {
	Recording RecordingID `json:"recording"`
	Start     Position    `json:"start"`
	End       Position    `json:"end"`
	Bytes     int64       `json:"bytes"`
	// Repaired lists damage that was found and then repaired from a peer.
	Repaired []string `json:"repaired"`
	// Problems is empty if every member holds the same intact batches.
	Problems []string `json:"problems"`
}
