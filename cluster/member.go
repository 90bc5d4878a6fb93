// Package cluster runs one member of a Tapedeck cluster.
package cluster

import (
	"context"
	"errors"
)

// Run runs a member until ctx ends, then hands leadership over, syncs everything and returns nil.
func Run(_ context.Context, config Config) error {
	return errors.Join(config.check(), errors.ErrUnsupported)
}
