package model

// Preference says which member should lead.
type Preference struct {
	// Name is empty if no member is preferred.
	Name string `json:"name"`
	// WaitSeconds is how long that member must be well, without a break, before leadership moves to it. It is 0
	// while the member leads, and grows if the member keeps losing leadership.
	WaitSeconds float64 `json:"wait_s,omitempty"`
}
