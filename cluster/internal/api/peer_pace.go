package api

import "github.com/tapedeck/tapedeck/archive/catalog"

// PaceReport is what a leader says of the members that are catching up while it takes appends.
type PaceReport struct {
	Chases []Chase `json:"chases,omitempty"`
	// PacedFor is the member for whose sake producers are slowed, if any, to Pace bytes a second in all.
	PacedFor catalog.MemberID `json:"paced_for,omitempty"`
	Pace     float64          `json:"pace,omitempty"`
}

// Chase compares the bytes a second that a member has lately stored with those that producers have added.
type Chase struct {
	Member catalog.MemberID `json:"member"`
	Intake float64          `json:"intake"`
	Growth float64          `json:"growth"`
}
