package client

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// TransferLeader hands leadership to the named member, or to the best follower if name is empty.
// It returns the new leader's name once that member takes appends.
func (c *Client) TransferLeader(ctx context.Context, name string) (string, error) {
	ctx = atOneSite(ctx, inCharge)
	if name == "" {
		// Choosing first makes the request safe to repeat: a retry finds the chosen member leading.
		best, err := get[api.Named](ctx, c, api.SuccessorPath)
		if err != nil {
			return "", err
		}
		name = best.Name
	}
	leading, err := post[api.Named](ctx, c, api.TransferPath, api.Named{Name: name})
	return leading.Name, err
}

// PreferLeader keeps leadership on the named member whenever that is well. It returns once the preference is
// stored, and leadership moves later; TransferLeader moves it at once. At cluster format 1 it is ErrConflict.
func (c *Client) PreferLeader(ctx context.Context, name string) (Preference, error) {
	return post[Preference](atOneSite(ctx, inCharge), c, api.PreferPath, api.Prefer{Once: api.NewOnce(), Name: name})
}

// PreferredLeader says which member is preferred, if any.
func (c *Client) PreferredLeader(ctx context.Context) (Preference, error) {
	return get[Preference](ctx, c, api.PreferPath)
}

// ClearPreferredLeader ends the preference, if there is one, and leaves leadership where it is.
func (c *Client) ClearPreferredLeader(ctx context.Context) error {
	_, err := post[Preference](atOneSite(ctx, inCharge), c, api.ClearPreferPath, api.NewOnce())
	return err
}

// RemoveMember takes a member out of the cluster, and returns once it is out. It is refused if that
// would lose a majority or the only copy of anything. Once accepted, it goes on even if ctx ends.
func (c *Client) RemoveMember(ctx context.Context, name string) error {
	return c.change(ctx, api.RemoveMemberPath, api.Named{Once: api.NewOnce(), Name: name})
}

// ReplaceMember gives a member's seat to one that has joined or is joining, and returns once the
// old one is out.
func (c *Client) ReplaceMember(ctx context.Context, old, with string) error {
	return c.change(ctx, api.ReplaceMemberPath, api.Named{Once: api.NewOnce(), Name: old, With: with})
}

func (c *Client) change(ctx context.Context, path string, request api.Named) error {
	const pollEvery = 50 * time.Millisecond
	ctx = atOneSite(ctx, inCharge)
	leaving, err := post[raftstate.Server](ctx, c, path, request)
	if err != nil {
		return err
	}
	var lastLag uint64
	for progress := time.Now(); ; {
		status, err := c.Status(ctx)
		present := slices.ContainsFunc(status.Members, func(m Member) bool { return m.ID == leaving.ID })
		sameSite := status.ClusterID == needOf(ctx).tied.Load().cluster
		settled := sameSite && !status.Changing && status.Health != Unavailable
		if err == nil && !present && settled {
			return nil
		}
		if lag := totalLag(status); lag < lastLag {
			progress = time.Now()
		}
		lastLag = totalLag(status)
		if time.Since(progress) > c.timeout {
			return outcomeUnknown(timedOut(c.timeout,
				errors.New("the change is still under way: "+strings.Join(status.Problems, "; "))))
		}
		select {
		case <-ctx.Done():
			return outcomeUnknown(context.Cause(ctx))
		case <-time.After(pollEvery):
		}
	}
}

func totalLag(status Status) (total uint64) {
	for _, member := range status.Members {
		if member.Lag != nil && member.State != MemberLive {
			total += *member.Lag
		}
	}
	return total
}

// AcceptLoss restarts every blocked recording from the longest tail that any member that is up
// holds, and notes the possible loss. It also acknowledges the losses that members have found.
// It returns the recordings of both kinds.
func (c *Client) AcceptLoss(ctx context.Context) ([]Recording, error) {
	return post[[]Recording](atOneSite(ctx, inCharge), c, api.AcceptLossPath, api.NewOnce())
}

// RevokeCertificate makes every member refuse a certificate and its renewals for good, and ends its
// open streams. One that a member is using is ErrConflict.
func (c *Client) RevokeCertificate(ctx context.Context, certificate *x509.Certificate) error {
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
	_, err := post[api.None](ctx, c, api.RevokePath, api.Revoke{Once: api.NewOnce(), Certificate: string(text)})
	return err
}
