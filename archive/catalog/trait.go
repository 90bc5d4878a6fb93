package catalog

import "slices"

// Trait is something that few recordings have, and that somebody must find without reading all the others.
type Trait uint8

// The traits. Recording.Has says what each one means.
const (
	IsActive Trait = iota
	IsCopy
	IsReplicating
	HasRetention
	HasLeases
	HasDetached
	HasReleasedNames
	HasFailedReplication
	HasUnacknowledgedLosses
	IsAeron
	IsEnding
	IsExposedAndActive
	HasCopier
	HasSpareFiles
	HasSchedule
	LimitsEarlierDays
	IsStoppedLastDay
	IsDelayed
	traitCount
)

// Has reports whether the recording has a trait.
func (r *Recording) Has(trait Trait) bool {
	switch trait {
	case IsActive:
		return !r.Stopped
	case IsStoppedLastDay:
		return r.Stopped && !r.Rolled()
	case IsCopy:
		return r.Replication != nil && r.Replication.State != ReplicationRolled
	case IsReplicating:
		return r.Replicating()
	case HasRetention:
		return r.Retention != Retention{}
	case HasLeases:
		return len(r.Leases) > 0
	case HasDetached:
		return r.DeletedBelow < r.Start
	case HasReleasedNames:
		return r.Released.Len() > 0
	case HasFailedReplication:
		return r.Replication != nil && r.Replication.State == ReplicationFailed
	case HasUnacknowledgedLosses:
		return slices.ContainsFunc(r.Losses, func(loss Loss) bool { return !loss.Acknowledged })
	case IsAeron:
		return r.Aeron != nil
	case IsEnding:
		return r.Aeron != nil && r.Aeron.Ending != nil
	case IsExposedAndActive:
		return r.Aeron != nil && r.Aeron.Exposed && !r.Stopped
	case HasSpareFiles:
		return r.Uploaded() > r.LocalStart()
	case HasCopier:
		return r.Aeron != nil && r.Aeron.Copier != Copier{}
	case IsDelayed:
		return r.Delayed != Delayed{}
	case HasSchedule:
		return r.Daily != Daily{}
	case LimitsEarlierDays:
		return r.Has(HasRetention) && r.Previous != 0 && !r.Rolled()
	default:
		return false
	}
}

// traitCounts is how many recordings have each trait.
type traitCounts [traitCount]int

// add counts a recording in or out. It may be nil.
func (c *traitCounts) add(r *Recording, step int) {
	for trait := range traitCount {
		if r != nil && r.Has(trait) {
			c[trait] += step
		}
	}
}

// terms lists all by which the recording can be looked up. A nil recording has none.
func (r *Recording) terms() []term {
	if r == nil {
		return nil
	}
	terms := make([]term, 0, 6+len(r.Claims))
	terms = append(terms, term{kind: byChannel, name: r.Channel}, streamTerm(byStream, r.Channel, r.Stream))
	if !r.Stopped {
		terms = append(terms, term{kind: byActiveChannel, name: r.Channel})
		terms = append(terms, streamTerm(byActiveStream, r.Channel, r.Stream))
	}
	for trait := range traitCount {
		if r.Has(trait) {
			terms = append(terms, term{kind: byTrait, number: uint64(trait)})
		}
	}
	if !r.Rolled() {
		terms = append(terms, term{kind: byNewestDay, name: r.Channel})
		for name := range r.Claims { // the newest day has every name of the chain
			terms = append(terms, term{kind: byClaim, name: name})
		}
	}
	if r.Chain != 0 {
		terms = append(terms, chainTerm(r.Chain))
	}
	if r.Chain != 0 && r.Has(HasSpareFiles) {
		terms = append(terms, spareDayTerm(r.Chain))
	}
	if r.Chain != 0 && !r.Rolled() {
		terms = append(terms, term{kind: byChainTag, number: uint64(r.Tag)})
	}
	if source := r.Replication; source != nil {
		terms = append(terms, term{kind: bySource, name: string(source.Cluster), number: uint64(source.Recording)})
	}
	if source := r.Replication; source != nil && source.Chain != 0 && !r.Rolled() {
		terms = append(terms, term{kind: bySourceChain, name: string(source.Cluster), number: uint64(source.Chain)})
	}
	for _, move := range r.Moves {
		terms = append(terms, term{kind: byMoveFrom, number: uint64(move.From)})
	}
	if r.Aeron != nil {
		terms = append(terms, streamTerm(byAeronStream, "", r.Stream))
	}
	if r.Aeron != nil && r.Aeron.Subscription != 0 {
		terms = append(terms, term{kind: bySubscription, number: uint64(r.Aeron.Subscription)})
	}
	return terms
}

// answersTo reports whether a term is among the recording's, without listing the common ones.
func (r *Recording) answersTo(t term) bool {
	switch t.kind {
	case byTrait:
		return r.Has(Trait(t.number))
	case byChain:
		return r.Chain != 0 && t == chainTerm(r.Chain)
	case byActiveStream:
		return !r.Stopped && t == streamTerm(byActiveStream, r.Channel, r.Stream)
	default:
		return slices.Contains(r.terms(), t)
	}
}
