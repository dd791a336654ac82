AWSTemplateFormatVersion: "2010-09-09"
Description: A corelane server and a wrk client in a cluster placement group. See docs/ec2.md.

Parameters:
  YourAddress:
    Type: String
    Description: Your public IPv4 address. Only it can reach the instances.
    AllowedPattern: '((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])'
    ConstraintDescription: must be one IPv4 address, such as 203.0.113.7
  KeyName:
    Type: AWS::EC2::KeyPair::KeyName
    Description: The key pair for SSH.
  Zone:
    Type: AWS::EC2::AvailabilityZone::Name
    Description: A zone that offers both instance types.
  # These two go into a shell script, so their patterns admit no quote.
  Repository:
    Type: String
    Description: An https URL from which anyone can clone corelane.
    AllowedPattern: 'https://[A-Za-z0-9._~:/-]+'
    ConstraintDescription: must be an https URL without credentials
  Revision:
    Type: String
    Description: The branch, tag or commit to build.
    Default: main
    AllowedPattern: '[A-Za-z0-9][A-Za-z0-9._/-]*'
    ConstraintDescription: must be a branch, a tag or a commit
  ServerType:
    Type: String
    Default: c5n.xlarge
  EnaQueueCount:
    Type: Number
    Description: The server's ENA queues, if its type allows a choice. 0 keeps the type's default.
    Default: 0
    MinValue: 0
  ClientType:
    Type: String
    Description: Larger than the server, so that the server is the limit.
    Default: c5n.4xlarge
  Image:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Description: Ubuntu 24.04. For Graviton types, change amd64 to arm64.
    Default: /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
  StopAfterHours:
    Type: Number
    Description: Both instances stop themselves this long after each boot.
    Default: 4
    MinValue: 1
    MaxValue: 168

Conditions:
  HasDefaultQueues: !Equals [!Ref EnaQueueCount, "0"]

Resources:
  Network:
    Type: AWS::EC2::VPC
    Properties:
      CidrBlock: 10.0.0.0/24
      EnableDnsHostnames: true
  Subnet:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: !Ref Network
      CidrBlock: 10.0.0.0/24
      AvailabilityZone: !Ref Zone
      MapPublicIpOnLaunch: true
  Gateway:
    Type: AWS::EC2::InternetGateway
  GatewayAttachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Properties:
      VpcId: !Ref Network
      InternetGatewayId: !Ref Gateway
  Routes:
    Type: AWS::EC2::RouteTable
    Properties:
      VpcId: !Ref Network
  DefaultRoute:
    Type: AWS::EC2::Route
    DependsOn: GatewayAttachment
    Properties:
      RouteTableId: !Ref Routes
      DestinationCidrBlock: 0.0.0.0/0
      GatewayId: !Ref Gateway
  SubnetRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties:
      SubnetId: !Ref Subnet
      RouteTableId: !Ref Routes

  ClientGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: SSH from one address
      VpcId: !Ref Network
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: !Sub "${YourAddress}/32"}
  ServerGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: SSH, HTTP, HTTPS and HTTP/3 from one address, and all but SSH from the client
      VpcId: !Ref Network
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: !Sub "${YourAddress}/32"}
        - {IpProtocol: tcp, FromPort: 80, ToPort: 80, CidrIp: !Sub "${YourAddress}/32"}
        - {IpProtocol: tcp, FromPort: 80, ToPort: 80, SourceSecurityGroupId: !Ref ClientGroup}
        - {IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: !Sub "${YourAddress}/32"}
        - {IpProtocol: tcp, FromPort: 443, ToPort: 443, SourceSecurityGroupId: !Ref ClientGroup}
        - {IpProtocol: udp, FromPort: 443, ToPort: 443, CidrIp: !Sub "${YourAddress}/32"}
        - {IpProtocol: udp, FromPort: 443, ToPort: 443, SourceSecurityGroupId: !Ref ClientGroup}

  Cluster:
    Type: AWS::EC2::PlacementGroup
    Properties:
      Strategy: cluster
  # Only a launch template can give the first interface its queues.
  ServerTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: !Ref Image
        KeyName: !Ref KeyName
        InstanceInitiatedShutdownBehavior: stop
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 16, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
        NetworkInterfaces:
          - DeviceIndex: 0
            SubnetId: !Ref Subnet
            Groups: [!Ref ServerGroup]
            AssociatePublicIpAddress: true
            DeleteOnTermination: true
            EnaQueueCount: !If [HasDefaultQueues, !Ref AWS::NoValue, !Ref EnaQueueCount]
  ClientTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: !Ref Image
        KeyName: !Ref KeyName
        InstanceInitiatedShutdownBehavior: stop
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 16, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}

  Server:
    Type: AWS::EC2::Instance
    DependsOn: [DefaultRoute, SubnetRoutes]
    Properties:
      LaunchTemplate:
        LaunchTemplateId: !Ref ServerTemplate
        Version: !GetAtt ServerTemplate.LatestVersionNumber
      InstanceType: !Ref ServerType
      PlacementGroupName: !Ref Cluster
      Tags: [{Key: Name, Value: !Sub "${AWS::StackName}-server"}]
      UserData:
        Fn::Base64: !Sub |
          #!/bin/bash
          set -euxo pipefail
          report() {
              local status=FAILURE
              (($1)) || status=SUCCESS
              printf '{"Status":"%s","UniqueId":"server","Data":"-","Reason":"%s"}' \
                  "$status" "see /var/log/cloud-init-output.log on the server" |
                  curl -fsS --retry 5 -X PUT -H Content-Type: --data-binary @- '${Signal}'
          }
          trap 'report $?' EXIT
          stop=/var/lib/cloud/scripts/per-boot/stop
          printf '#!/bin/sh\nshutdown -h +%d\n' $((${StopAfterHours} * 60)) >$stop
          chmod +x $stop
          $stop

          export DEBIAN_FRONTEND=noninteractive HOME=/root
          apt-get update
          apt-get -o DPkg::Lock::Timeout=600 install -y build-essential ethtool git jq rustup
          rustup set profile minimal
          rustup default stable
          git clone '${Repository}' /opt/corelane
          cd /opt/corelane
          git checkout '${Revision}'
          export RUSTFLAGS='-C target-cpu=native'
          cargo build --release --locked --bin corelane
          deploy/install.sh
          # The tuning units do nothing until `corelane tune apply` has run.
          install target/release/corelane /usr/local/bin/
          install -m 644 deploy/corelane-tune.{service,timer} /etc/systemd/system/
          install -m 644 deploy/90-corelane-tune.rules /etc/udev/rules.d/
          systemctl daemon-reload
          systemctl enable --now corelane-tune.service corelane-tune.timer
          curl -fsS --retry 5 --retry-connrefused http://127.0.0.1/json

  Client:
    Type: AWS::EC2::Instance
    DependsOn: [DefaultRoute, SubnetRoutes]
    Properties:
      LaunchTemplate:
        LaunchTemplateId: !Ref ClientTemplate
        Version: !GetAtt ClientTemplate.LatestVersionNumber
      InstanceType: !Ref ClientType
      PlacementGroupName: !Ref Cluster
      SubnetId: !Ref Subnet
      SecurityGroupIds: [!Ref ClientGroup]
      Tags: [{Key: Name, Value: !Sub "${AWS::StackName}-client"}]
      UserData:
        Fn::Base64: !Sub |
          #!/bin/bash
          set -euxo pipefail
          report() {
              local status=FAILURE
              (($1)) || status=SUCCESS
              printf '{"Status":"%s","UniqueId":"client","Data":"-","Reason":"%s"}' \
                  "$status" "see /var/log/cloud-init-output.log on the client" |
                  curl -fsS --retry 5 -X PUT -H Content-Type: --data-binary @- '${Signal}'
          }
          trap 'report $?' EXIT
          stop=/var/lib/cloud/scripts/per-boot/stop
          printf '#!/bin/sh\nshutdown -h +%d\n' $((${StopAfterHours} * 60)) >$stop
          chmod +x $stop
          $stop

          export DEBIAN_FRONTEND=noninteractive
          apt-get update
          apt-get -o DPkg::Lock::Timeout=600 install -y ethtool wrk

  Signal:
    Type: AWS::CloudFormation::WaitConditionHandle
  Installed:
    Type: AWS::CloudFormation::WaitCondition
    DependsOn: [Server, Client]
    Properties:
      Handle: !Ref Signal
      Count: 2
      Timeout: "1800"

Outputs:
  Ladder:
    Description: Run this in your checkout.
    Value: !Sub >-
      deploy/aws/ladder.sh --server 'ssh ubuntu@${Server.PublicIp} sudo'
      --client 'ssh ubuntu@${Client.PublicIp}' --address ${Server.PrivateIp}:80
  Page:
    Description: The server's answer, from your address.
    Value: !Sub "http://${Server.PublicIp}/json"
