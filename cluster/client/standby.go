package client

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// A cluster and its standbys. Package model lists the fields of each.
type (
	// Site is a cluster's part among its standbys, or beside its source.
	Site = model.Site
	// SiteRole says whether a cluster takes writes.
	SiteRole = model.SiteRole
	// Generation counts the promotions among a cluster and its standbys.
	Generation = model.Generation
	// Partner is another cluster, with addresses of its members.
	Partner = model.Partner
	// Standby is a cluster that copies this one.
	Standby = model.Standby
	// StandbyState says how a standby is getting on.
	StandbyState = model.StandbyState
	// DelayedChange is a purge or a truncation of the source that a standby has yet to follow.
	DelayedChange = model.DelayedChange
	// DelayKind is a kind of change by which a source drops messages.
	DelayKind = model.DelayKind
	// SetAside is messages that are no longer part of a recording's history.
	SetAside = model.SetAside
	// Promotion says how a standby has taken over.
	Promotion = model.Promotion
	// RecordingEnd is where a recording ended.
	RecordingEnd = model.RecordingEnd
)

// The values of SiteRole, StandbyState and DelayKind.
const (
	SitePrimary = model.SitePrimary
	SiteStandby = model.SiteStandby
	SiteFenced  = model.SiteFenced

	StandbyCopying    = model.StandbyCopying
	StandbyLive       = model.StandbyLive
	StandbyHeldUp     = model.StandbyHeldUp
	StandbySourceGone = model.StandbySourceGone

	DelayedPurge    = model.DelayedPurge
	DelayedSegments = model.DelayedSegments
	DelayedOvertake = model.DelayedOvertake
	DelayedCut      = model.DelayedCut
)

// StandbyOptions says which cluster to follow.
type StandbyOptions struct {
	// Source is any members of that cluster. This cluster's leader dials them, with the credentials in its own
	// settings.
	Source []string
	// Delay is how long the standby waits before it follows a purge or a truncation. Without one it is the delay
	// that the cluster had before, or else an hour.
	Delay *time.Duration
}

// Site says whether the cluster takes writes, which standbys it has, or how far it is behind its source.
func (c *Client) Site(ctx context.Context) (Site, error) {
	return get[Site](anyRole(ctx), c, api.StandbyPath)
}

// StartStandby makes the cluster follow all of another. It must be empty, or have been that one's source or
// standby. On a standby it changes the source's addresses or the delay.
func (c *Client) StartStandby(ctx context.Context, options StandbyOptions) (Site, error) {
	request := api.StartStandby{Once: api.NewOnce(), Source: options.Source, Delay: options.Delay}
	return post[Site](anyRole(ctx), c, api.StartStandbyPath, request)
}

// Promote is the planned switch: a standby fences its source, copies the last messages, takes over, and makes the
// source its standby. Nothing is lost. Once it has begun, the clusters carry on if ctx ends.
func (c *Client) Promote(ctx context.Context) (Promotion, error) {
	return post[Promotion](anyRole(ctx), c, api.PromotePath, api.Promote{Once: api.NewOnce()})
}

// ForcePromote makes a standby take over with what it has, from a source that is gone. Every recording gets a
// possible loss noted at its end.
func (c *Client) ForcePromote(ctx context.Context) (Promotion, error) {
	return post[Promotion](anyRole(ctx), c, api.PromotePath, api.Promote{Once: api.NewOnce(), Force: true})
}

// StopStandby is ForcePromote that leaves the source alone. The two are strangers from then on.
func (c *Client) StopStandby(ctx context.Context) (Promotion, error) {
	return post[Promotion](anyRole(ctx), c, api.StopStandbyPath, api.NewOnce())
}

// CatchUpStandby has a standby follow now the purges and truncations that it is delaying.
func (c *Client) CatchUpStandby(ctx context.Context) (Site, error) {
	return post[Site](anyRole(ctx), c, api.CatchUpStandbyPath, api.NewOnce())
}

// ForgetStandby makes a source's retention stop waiting for a standby that is gone for good, or makes a promoted
// cluster stop trying to tell a former source that is.
func (c *Client) ForgetStandby(ctx context.Context, cluster ClusterID) (Site, error) {
	return post[Site](anyRole(ctx), c, api.ForgetStandbyPath, api.ForgetStandby{Once: api.NewOnce(), Cluster: cluster})
}
