package server

import (
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	oldreflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

type access int

const (
	nobody access = iota
	anyone        // The method says nothing of documents or credentials.
	loggedIn
)

// methods says who may reach a handler. What they get there, the broker decides.
var methods = map[string]access{
	pb.CredentialService_Issue_FullMethodName:               loggedIn,
	pb.CredentialService_Watch_FullMethodName:               loggedIn,
	pb.CredentialService_WatchHosts_FullMethodName:          loggedIn,
	pb.CredentialService_ListCredentials_FullMethodName:     loggedIn,
	pb.CredentialService_Relay_FullMethodName:               loggedIn,
	pb.CredentialService_DescribeSession_FullMethodName:     loggedIn,
	pb.CredentialService_CheckLogin_FullMethodName:          loggedIn,
	pb.CredentialService_ResolveProviderSpec_FullMethodName: loggedIn,
	pb.AdminService_ExplainProviderSpec_FullMethodName:      loggedIn,
	pb.BootstrapService_Stage_FullMethodName:                loggedIn,
	pb.BootstrapService_Release_FullMethodName:              loggedIn,
	pb.AdminService_WhoAmI_FullMethodName:                   loggedIn,
	pb.AdminService_Explain_FullMethodName:                  loggedIn,
	pb.AdminService_Probe_FullMethodName:                    loggedIn,
	pb.AdminService_GetPlaceholder_FullMethodName:           loggedIn,
	pb.AdminService_ShowCredential_FullMethodName:           loggedIn,
	pb.AdminService_Status_FullMethodName:                   loggedIn,
	pb.AdminService_ListLeases_FullMethodName:               loggedIn,
	pb.AdminService_Revoke_FullMethodName:                   loggedIn,
	pb.AdminService_Suspend_FullMethodName:                  loggedIn,
	pb.AdminService_Resume_FullMethodName:                   loggedIn,

	healthpb.Health_Check_FullMethodName:                                 anyone,
	healthpb.Health_List_FullMethodName:                                  anyone,
	healthpb.Health_Watch_FullMethodName:                                 anyone,
	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:    anyone,
	oldreflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName: anyone,
}
