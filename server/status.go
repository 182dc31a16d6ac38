package server

import (
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/credbroker/credbroker/internal/fault"
)

var statusCodes = map[fault.Reason]codes.Code{
	fault.InvalidRequest:      codes.InvalidArgument,
	fault.Unauthenticated:     codes.Unauthenticated,
	fault.IssuerUnavailable:   codes.Unavailable,
	fault.NotAllowed:          codes.PermissionDenied,
	fault.EndpointNotPaired:   codes.PermissionDenied,
	fault.AmbiguousReference:  codes.FailedPrecondition,
	fault.RequestNotAllowed:   codes.PermissionDenied,
	fault.RelayOnly:           codes.PermissionDenied,
	fault.SpecRefused:         codes.PermissionDenied,
	fault.RelayFailed:         codes.Unknown,
	fault.Suspended:           codes.PermissionDenied,
	fault.Revoked:             codes.Aborted,
	fault.StoreUnavailable:    codes.Unavailable,
	fault.OutcomeUnknown:      codes.Unknown,
	fault.RateLimited:         codes.ResourceExhausted,
	fault.MessageTooLarge:     codes.ResourceExhausted,
	fault.SourceUnavailable:   codes.FailedPrecondition,
	fault.UpstreamRefused:     codes.FailedPrecondition,
	fault.UpstreamUnavailable: codes.Unavailable,
	fault.ClockSkew:           codes.FailedPrecondition,
	fault.AuditUnavailable:    codes.Unavailable,
	fault.ShuttingDown:        codes.Unavailable,
	fault.Canceled:            codes.Canceled,
}

// toStatus is the one place where an error becomes an answer. It leaves out
// the detail, which is for operators.
func toStatus(err error, requestID string) error {
	if _, ok := status.FromError(err); ok {
		return err // Nil, or gRPC's own.
	}
	failure := fault.From(err)
	code, ok := statusCodes[failure.Reason]
	if !ok {
		code = codes.Internal
	}
	info := &errdetails.ErrorInfo{
		Domain:   fault.Domain,
		Reason:   string(failure.Reason),
		Metadata: map[string]string{"request_id": requestID},
	}
	if failure.Field != "" {
		info.Metadata["field"] = failure.Field
	}
	details := []protoadapt.MessageV1{info}
	if failure.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(failure.RetryAfter)})
	}
	s, err := status.New(code, failure.Message).WithDetails(details...)
	if err != nil {
		return status.Error(code, failure.Message)
	}
	return s.Err()
}
