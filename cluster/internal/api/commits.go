package api

import "github.com/tapedeck/tapedeck/archive/fault"

// CommitConsumersPath takes the commits of several consumers at once.
const CommitConsumersPath = ConsumersPath + "/commits"

// MostCommits bounds one request to CommitConsumersPath.
const MostCommits = 256

// CommitConsumers is the body for CommitConsumersPath.
type CommitConsumers struct {
	Commits []CommitConsumer `json:"commits"`
}

// CommitResult is what became of one of those commits. Exactly one field is set.
type CommitResult struct {
	Consumer OpenedConsumer `json:"consumer,omitzero"`
	Error    *fault.Error   `json:"error,omitempty"`
}
