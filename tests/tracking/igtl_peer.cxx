// A peer built on the OpenIGTLink library, for tests on loopback. Debian's build has header version 1 only.
//   igtl_peer send PORT            sends one message of each type
//   igtl_peer read PORT            prints the first BoneVolume's size, centre and brightest voxel
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <string>

#include <igtlClientSocket.h>
#include <igtlImageMessage.h>
#include <igtlPositionMessage.h>
#include <igtlTrackingDataMessage.h>
#include <igtlTransformMessage.h>

static int send_each(int port) {
  auto socket = igtl::ClientSocket::New();
  if (socket->ConnectToServer("127.0.0.1", port) != 0) return 1;
  auto send = [&](igtl::MessageBase* message, const char* name) {
    message->SetDeviceName(name);
    message->SetTimeStamp(100, 1u << 31);
    message->Pack();
    socket->Send(message->GetPackPointer(), message->GetPackSize());
  };
  igtl::Matrix4x4 pose = {{0, -1, 0, 10}, {1, 0, 0, 20}, {0, 0, 1, 30}, {0, 0, 0, 1}};

  auto transform = igtl::TransformMessage::New();
  transform->SetMatrix(pose);
  send(transform, "ProbeToTracker");

  auto position = igtl::PositionMessage::New();
  position->SetPosition(10, 20, 30);
  position->SetQuaternion(0, 0, 0.70710678f, 0.70710678f);
  send(position, "StylusToTracker");

  auto tools = igtl::TrackingDataMessage::New();
  auto tool = igtl::TrackingDataElement::New();
  tool->SetName("ReferenceToTracker");
  tool->SetMatrix(pose);
  tools->AddTrackingDataElement(tool);
  send(tools, "Tracker");

  auto image = igtl::ImageMessage::New();
  image->SetDimensions(41, 21, 1);
  image->SetSpacing(0.5f, 0.25f, 1.0f);
  image->SetScalarTypeToUint8();
  image->SetMatrix(pose);
  image->AllocateScalars();
  std::memset(image->GetScalarPointer(), 0, 41 * 21);
  static_cast<unsigned char*>(image->GetScalarPointer())[2 * 41 + 3] = 200;
  send(image, "Image_Reference");
  return 0;
}

static int read(int port) {
  auto socket = igtl::ClientSocket::New();
  if (socket->ConnectToServer("127.0.0.1", port) != 0) return 1;
  for (;;) {
    auto header = igtl::MessageHeader::New();
    header->InitPack();
    if (socket->Receive(header->GetPackPointer(), header->GetPackSize()) <= 0) return 1;
    header->Unpack();
    if (std::string(header->GetDeviceName()) != "BoneVolume") {
      socket->Skip(header->GetBodySizeToRead());
      continue;
    }
    auto image = igtl::ImageMessage::New();
    image->SetMessageHeader(header);
    image->AllocatePack();
    socket->Receive(image->GetPackBodyPointer(), image->GetPackBodySize());
    if (!(image->Unpack(1) & igtl::MessageHeader::UNPACK_BODY)) return 2;
    int size[3];
    float centre[3];
    image->GetDimensions(size);
    image->GetOrigin(centre);
    auto* voxels = static_cast<unsigned char*>(image->GetScalarPointer());
    long brightest = std::max_element(voxels, voxels + image->GetImageSize()) - voxels;
    std::printf("%d %d %d %f %f %f %ld\n", size[0], size[1], size[2], centre[0], centre[1], centre[2], brightest);
    return 0;
  }
}

int main(int, char** arguments) {
  int port = std::stoi(arguments[2]);
  return std::string(arguments[1]) == "send" ? send_each(port) : read(port);
}
