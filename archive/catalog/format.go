package catalog

import (
	"cmp"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// Format is a version of what members store in the catalog and say to each other. A cluster has one,
// which only rises, and only once every member can read it.
type Format uint8

// The formats. docs/internals/formats.md lists what each one adds.
const (
	Format1 Format = 1
	Format2 Format = 2

	NewestFormat = Format2
)

// Format returns the cluster's format.
func (h *Head) Format() Format { return cmp.Or(h.RaisedTo, Format1) }

// Format returns the oldest format that can carry the mutation.
func (m Mutation) Format() Format {
	newOperation := m.RaiseFormat != 0 || m.Enrol != nil || m.Revoke != nil || m.Lease != nil ||
		m.NoteLoss != nil || m.AcknowledgeLosses || m.Prefer != nil || m.ReturnLeader != "" || m.Cold != nil ||
		m.Consumer != nil || m.Site != nil || m.Copying
	newDetail := m.Digest != "" || m.Caller != "" || m.SpanJump != 0 || m.Seated != nil || m.Authority != "" ||
		m.Create != nil && m.Create.InChannel
	newDetach := m.Detach != nil && (m.Detach.Expire || m.Detach.Newest != 0)
	releasesName := m.ReleaseName != "" || m.Spare != nil || m.Note != nil && m.Note.Released != nil
	concernsDays := m.Roll != nil || m.Daily != nil || m.Expired || m.readsDays()
	keepsLess := m.Retain != nil && (m.Retain.LocalBytes != 0 || m.Retain.LocalAge != 0)
	unfolds := m.Attach != nil && m.Attach.Carried != nil
	if newOperation || newDetail || newDetach || releasesName || keepsLess || unfolds || concernsDays || m.concernsAeron() {
		return Format2
	}
	return Format1
}

// readsDays reports whether a mutation begins a copy or a delivery that says which days it covers.
func (m Mutation) readsDays() bool {
	source := m.Replicate
	if m.Create != nil {
		source = m.Create.Source
	}
	if m.Delivery != nil && m.Delivery.Add != nil {
		return m.Delivery.Add.OneDay || m.Delivery.Add.ByName || m.Delivery.Add.Tag != 0
	}
	return source != nil && (source.Chain != 0 || source.LastDay != 0)
}

func (m Mutation) concernsAeron() bool {
	switch {
	case m.Create != nil:
		return m.Create.Aeron != nil || m.Create.Source != nil && m.Create.Source.Aeron
	case m.Replicate != nil:
		return m.Replicate.Aeron
	case m.Note != nil && m.Note.Aeron != nil:
		return true
	case m.Extend != nil:
		return m.Extend.Aeron != nil
	case m.Stop != nil && m.Stop.Byte != nil, m.Truncate != nil && (m.Truncate.Byte != nil || m.Truncate.PaddingOnly):
		return true
	case m.Detach != nil && m.Detach.Byte != nil, m.Attach != nil && m.Attach.Byte != nil:
		return true
	}
	return m.Aeron != nil
}

// Within returns the mutation as a cluster of that format can take it. Details that the format
// lacks are left out, and an operation that it lacks is refused.
func (m Mutation) Within(format Format) (Mutation, error) {
	if format >= Format2 || m.RaiseFormat != 0 {
		return m, nil
	}
	m.Digest = ""
	m.Caller = ""
	m.SpanJump = 0
	m.Seated = nil
	m.Authority = ""
	if m.Detach != nil {
		plain := *m.Detach
		plain.Expire, plain.Newest = false, 0
		m.Detach = &plain
	}
	if needed := m.Format(); needed > format {
		return m, fault.New(fault.Conflict,
			"this needs cluster format %d, and the cluster is at %d; upgrade every member, and leave max_format unset",
			needed, format)
	}
	return m, nil
}

// raiseFormat is refused during a membership change, since nobody may have asked the newcomer which
// formats it reads.
func (c *Catalog) raiseFormat(to Format) error {
	if c.Change != nil {
		return fault.New(fault.Unavailable, "a membership change is under way; try again")
	}
	if c.Format() < Format2 && to >= Format2 {
		c.Tombstones = TombstonesOf(c.tombstonesOfEvents()...)
		c.Recordings.rewriteAll(func(r *Recording) {
			r.CreatedBy = r.FirstEntry() // which reads span ids as indexes, as only format 1 allows
			// Format 1 does not note whether deleted segments had been detached.
			if r.DeletedBelow > r.Spans[0].First {
				r.ColdBelow = r.DeletedBelow
			}
		})
	}
	c.RaisedTo = max(c.RaisedTo, to)
	return nil
}
